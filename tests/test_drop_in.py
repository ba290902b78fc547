"""The interface of `onnxruntime`, checked against the real one wherever both can be asked."""

import os
import pickle
import queue
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_same, normal, one_node, session

import sardonyx
import sardonyx.backend

DIGITS = Path(__file__).parent.parent / "examples" / "digits" / "digits.onnx"
IMAGES = {"image": normal(64, 1, 8, 8)}
ENGINES = pytest.mark.parametrize("engine", [sardonyx, onnxruntime], ids=lambda engine: engine.__name__)


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]> {text}')


def test_a_model_is_described_as_onnx_runtime_describes_it():
    model = parsed("""main (float[n, 2] x, seq(int64[?]) items, optional(bool[3]) maybe, string[?, 4] words, float[2] w)
        => (seq(map(int64, float)) scores, float[n, 2] y) <float[2] w = {1, 2}>
        { y = Mul(x, w) scores = ai.onnx.ml.ZipMap<classlabels_int64s=[4, 5]>(y) }""")
    model.producer_name, model.doc_string, model.model_version, model.graph.doc_string = (
        "maker",
        "about",
        7,
        "inner",
    )
    onnx.helper.set_model_props(model, {"labels": "a,b"})

    def description(loaded):
        groups = loaded.get_inputs(), loaded.get_outputs(), loaded.get_overridable_initializers()
        meta = loaded.get_modelmeta()
        return (
            [[(x.name, x.type, x.shape) for x in group] for group in groups],
            [getattr(meta, name) for name in dir(onnxruntime.ModelMetadata) if name[0] != "_"],
            loaded.get_provider_options(),
        )

    assert description(session(model)) == description(session(model, engine=onnxruntime))


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_fields_and_defaults(name):
    ours, theirs = getattr(sardonyx, name)(), getattr(onnxruntime, name)()
    for field in (field for field in dir(theirs) if field[0] != "_" and not callable(getattr(theirs, field))):
        default = getattr(theirs, field)
        assert getattr(ours, field) == getattr(default, "value", default), field


def test_an_absent_provider_falls_back_with_a_warning():
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="no CUDAExecutionProvider; the model runs on the CPU"):
        loaded = sardonyx.InferenceSession(DIGITS, providers=providers)
    assert (loaded.get_providers(), loaded._model_path) == (["CPUExecutionProvider"], str(DIGITS))


def test_scalars_lists_and_values_are_inputs():
    loaded = session(one_node("Add", np.float32(0), normal(2))[0])
    for scalar in (
        np.float32(2),
        np.array(2, np.float32),
        2,
        sardonyx.OrtValue.ortvalue_from_numpy(np.array(2, "f")),
    ):
        assert_same(loaded.run([], {"x0": scalar, "x1": [1, 2.5]}), [np.float32([3, 4.5])])


@ENGINES
def test_bound_buffers_are_read_and_written(engine):
    model, feed = one_node("Split", normal(4), outputs=2, num_outputs=2)
    loaded, x, first = session(model, engine=engine), feed["x0"], np.zeros(2, np.float32)
    binding = loaded.io_binding()
    binding.bind_input("x0", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y1")
    binding.bind_output("y0", "cpu", 0, onnx.TensorProto.FLOAT, [2], first.ctypes.data)
    x *= 2
    loaded.run_with_iobinding(binding)
    assert_same([first, *binding.copy_outputs_to_cpu()], [x[:2], x[2:], x[:2]])
    value = binding.get_outputs()[0]
    assert (value.shape(), value.data_type(), value.element_type(), value.device_name()) == (
        [2],
        "tensor(float)",
        1,
        "cpu",
    )


def test_an_asynchronous_run_reports_results_or_the_error():
    loaded, calls = session(DIGITS), queue.Queue()
    loaded.run_async(None, IMAGES, lambda *arguments: calls.put(arguments), "mine")
    outputs, *rest = calls.get(timeout=60)
    assert_same(outputs, loaded.run(None, IMAGES))
    loaded.run_async(None, {}, lambda *arguments: calls.put(arguments), None)
    assert (rest, calls.get(timeout=60)) == (["mine", ""], ([], None, "input `image` is missing"))


def test_terminate_ends_an_endless_loop_and_the_session_goes_on():
    loaded = session(parsed("""main (int64 trips, float[2] x) => (float[2] y) {
        y = Loop(trips, "", x) <body = step (int64 i, bool c, float[2] a) => (bool d, float[2] b) { d = Identity(c) b = Neg(a) }> }"""))  # fmt: skip
    options = sardonyx.RunOptions()
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    with pytest.raises(sardonyx.errors.Fail, match="cancelled"):
        loaded.run(None, {"trips": 2**62, "x": normal(2)}, options)
    options.terminate = False
    assert_same(loaded.run(None, {"trips": 3, "x": normal(2)}, options), [-normal(2)])


@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_session_pickles_with_its_options(as_bytes, monkeypatch, tmp_path):
    monkeypatch.chdir(DIGITS.parent)
    loaded = session(onnx.load(DIGITS) if as_bytes else DIGITS.name, threads=3)
    monkeypatch.chdir(tmp_path)
    twin = pickle.loads(pickle.dumps(loaded))
    assert twin.get_session_options().intra_op_num_threads == 3
    assert_same(twin.run(None, IMAGES), loaded.run(None, IMAGES), rtol=0, atol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads through /proc")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_on_threads_of_its_own():
    loaded = session(DIGITS, threads=2)
    [want] = loaded.run(None, IMAGES)
    if (child := os.fork()) == 0:
        try:
            os._exit(len(os.listdir("/proc/self/task")) if (loaded.run(None, IMAGES)[0] == want).all() else 0)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


def test_the_backend_takes_inputs_by_position():
    model, feed = one_node("Sub", normal(2), normal(2, seed=1))
    assert_same(sardonyx.backend.prepare(model).run(list(feed.values())), [feed["x0"] - feed["x1"]])


def test_an_unchanged_script_runs_under_the_alias(tmp_path):
    (tmp_path / "script.py").write_text("""
import importlib.metadata, importlib.util, sys
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
try:
    ort.InferenceSession(sys.argv[1])
except NoSuchFile as error:
    print(__name__, type(error).__module__, ort.__version__ == importlib.metadata.version("onnxruntime"))
print(ort.capi._pybind_state.Fail.__module__, importlib.util.find_spec("onnxruntime").name)
""")
    printed = subprocess.check_output(
        [sys.executable, "-m", "sardonyx.alias", tmp_path / "script.py", "absent.onnx"], text=True
    )
    assert printed == "__main__ sardonyx.errors True\nsardonyx.errors onnxruntime\n"


def under_the_alias(code, *arguments):
    program = f"import sys, sardonyx; sardonyx.alias_onnxruntime()\n{code}"
    return subprocess.check_output([sys.executable, "-c", program, *arguments], text=True)


def test_the_real_packages_tools_run_on_sardonyx(tmp_path):
    printed = under_the_alias(
        """
import json, numpy, onnxruntime
from onnxruntime.quantization import quantize_dynamic
quantize_dynamic(sys.argv[1], sys.argv[2])
options = onnxruntime.SessionOptions()
options.enable_profiling, options.profile_file_prefix = True, sys.argv[2]
session = onnxruntime.InferenceSession(sys.argv[2], options)
session.run(None, {"image": numpy.ones((1, 1, 8, 8), "f")})
print(type(session).__module__, json.load(open(session.end_profiling()))[-1]["name"])
""",
        DIGITS,
        tmp_path / "small.onnx",
    )
    assert printed == "sardonyx.session model_run\n"


def test_without_the_real_package_the_error_says_what_to_do():
    # The alias is made anew while the real package is out of sight.
    printed = under_the_alias("""
path, sys.path = sys.path, []
sys.meta_path.pop(0)
sardonyx.alias_onnxruntime()
sys.path = path
from onnxruntime.transformers.io_binding_helper import TypeHelper
print(TypeHelper.__module__, TypeHelper.ort_type_to_numpy_type("tensor(double)").__name__)
try:
    from onnxruntime import quantization
except ImportError as error:
    print(error)
""")
    assert printed.startswith("sardonyx.capi.io_binding_helper float64\nonnxruntime.quantization is part of")
    assert "pip install onnxruntime" in printed


def test_a_companion_finds_the_c_library_in_the_package():
    printed = under_the_alias("""
import ctypes, glob, importlib.util
importlib.util.find_spec("onnxruntime_companion")
[library] = glob.glob(importlib.util.find_spec("onnxruntime").submodule_search_locations[0] + "/capi/libonnxruntime*")
ours = ctypes.CDLL(sardonyx._native.__file__)
print(ctypes.CDLL(library).OrtGetApiBase() == ours.OrtGetApiBase(), library)
""")
    is_ours, library = printed.split()
    assert is_ours == "True" and not os.path.lexists(library)
