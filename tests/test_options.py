"""ONNX Runtime's options and its own file formats, checked against it wherever both can be asked."""

import pickle
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from support import assert_same, normal, session
from test_drop_in import DIGITS, ENGINES, IMAGES, parsed

import sardonyx

WEIGHTS, X = normal(300), {"x": normal(2, 300, seed=1)}


def shifted():
    model = parsed("main (float[n, 300] x) => (float[n, 300] y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    return model


@ENGINES
@pytest.mark.parametrize("way", ["working directory", "folder", "file in memory", "initializer"])
def test_a_model_given_as_bytes_finds_its_external_data(engine, way, tmp_path, monkeypatch):
    onnx.save(shifted(), tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    options, contents = engine.SessionOptions(), bytearray((tmp_path / "weights.bin").read_bytes())
    value = engine.OrtValue.ortvalue_from_numpy(WEIGHTS)
    match way:
        case "working directory":
            monkeypatch.chdir(tmp_path)
        case "folder":
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", str(tmp_path)
            )
        case "file in memory":
            options.add_external_initializers_from_files_in_memory(
                ["weights.bin"], [contents], [len(contents)]
            )
        case "initializer":
            options.add_external_initializers(["w"], [value])
    loaded = engine.InferenceSession((tmp_path / "model.onnx").read_bytes(), options)
    assert_same(loaded.run(None, X), [X["x"] + WEIGHTS])


def test_an_added_initializer_must_fit_and_pickles():
    options = sardonyx.SessionOptions()
    options.add_initializer("w", sardonyx.OrtValue.ortvalue_from_numpy(-WEIGHTS))
    loaded = pickle.loads(pickle.dumps(sardonyx.InferenceSession(shifted(), options)))
    assert_same(loaded.run(None, X), [X["x"] - WEIGHTS])
    options.add_external_initializers(["w"], [sardonyx.OrtValue.ortvalue_from_numpy(normal(3))])
    with pytest.raises(
        sardonyx.errors.InvalidArgument, match=r"`w` is float32\[300\], so float32\[3\] cannot"
    ):
        sardonyx.InferenceSession(shifted(), options)


@ENGINES
def test_free_dimensions_are_overridden_and_outputs_inferred(engine):
    model = parsed("""main (float[n, m, k] x) => (float[n, ?, odd] y) {
        y = Concat<axis=2>(x, x) sizes = Shape(x) parts = SplitToSequence(x) }""")
    model.graph.input[0].type.tensor_type.shape.dim[2].denotation = "DATA_CHANNEL"
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in ("sizes", "parts"))
    options = engine.SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    options.add_free_dimension_override_by_denotation("data_channel", 3)
    loaded = engine.InferenceSession(model.SerializeToString(), options)
    assert [(own.type, own.shape) for own in loaded._inputs_meta + loaded.get_outputs()] == [
        ("tensor(float)", [2, "m", 3]),
        ("tensor(float)", [2, "m", 6]),
        ("tensor(int64)", [3]),
        ("seq(tensor(float))", []),
    ]
    with pytest.raises(Exception, match="(?i)expected:? (size )?2"):
        loaded.run(None, {"x": normal(1, 1, 3)})


def test_misspelt_options_are_warned_of():
    options = sardonyx.SessionOptions()
    with pytest.warns(UserWarning, match="`intra_op_num_thread`.*did you mean `intra_op_num_threads`"):
        options.intra_op_num_thread = 1
    with pytest.warns(UserWarning, match="did you mean `sardonyx.skip_padding`"):
        options.add_session_config_entry("sardonyx.skip_pading", "1")
    with pytest.warns(UserWarning, match="did you mean `providers`"):
        sardonyx.InferenceSession(DIGITS, provider="CPUExecutionProvider")


@pytest.mark.filterwarnings("error")
def test_a_provider_may_be_a_string_and_output_names_any_iterable():
    loaded = sardonyx.InferenceSession(shifted(), providers="CPUExecutionProvider", enable_fallback=0)
    for names in ({"y"}, {"y": 0}.keys(), iter(["y"]), np.array(["y"]), ()):
        assert_same(loaded.run(names, X), [X["x"] + WEIGHTS])


@pytest.mark.parametrize("as_entry", [False, True])
def test_an_option_of_our_own_is_an_attribute_and_an_entry(as_entry):
    options = sardonyx.SessionOptions()
    if as_entry:
        options.add_session_config_entry("sardonyx.last_token_only", "y")
    else:
        options.last_token_only = ["y"]
    assert_same(sardonyx.InferenceSession(shifted(), options).run(None, X), [X["x"][1:] + WEIGHTS])


def test_only_the_outputs_that_are_asked_for_are_computed():
    loaded = session(
        parsed("main (float[2] x, int64 i) => (float[2] y, float z) { y = Neg(x) z = Gather(x, i) }")
    )
    assert_same(loaded.run(["y"], {"x": normal(2), "i": 7}), [-normal(2)])


def test_warnings_go_to_the_callback_but_an_empty_cache_gives_none(request):
    messages = []
    sardonyx.set_default_logger_callback(lambda *fields: messages.append(fields))
    request.addfinalizer(lambda: sardonyx.set_default_logger_callback(None))
    model = parsed("main (float[n] past, float[n] new) => (float[?] y) { y = Concat<axis=0>(past, new) }")
    for length in (0, 1):
        session(model).run(None, {"past": normal(length), "new": normal(2)})
    assert messages == [(2, "onnxruntime", "", "", "warning: n is 1 in input `past` but 2 in input `new`")]


def test_a_seed_makes_random_operators_repeat(monkeypatch):
    monkeypatch.setattr(sardonyx.providers.defaults, "seed", None)
    model = parsed("main () => (float[8] y) { y = RandomNormal<shape=[8]>() }")
    results = [sardonyx.set_seed(seed) or session(model).run(None, {})[0].tolist() for seed in (1, 1, 2)]
    assert results[0] == results[1] != results[2]


def test_a_load_can_be_cancelled():
    options = sardonyx.SessionOptions()
    options.set_load_cancellation_flag(True)
    with pytest.raises(sardonyx.errors.ModelLoadCanceled):
        sardonyx.InferenceSession(DIGITS, options)
    options.set_load_cancellation_flag(False)
    assert sardonyx.InferenceSession(DIGITS, options).get_inputs()


def test_asynchronous_runs_share_a_few_threads():
    loaded, threads, done = session(shifted()), set(), threading.Semaphore(0)
    for _ in range(200):
        loaded.run_async(None, X, lambda *_: (threads.add(threading.current_thread()), done.release()), None)
    assert all(done.acquire(timeout=60) for _ in range(200)) and len(threads) <= 32


@ENGINES
def test_an_adapter_replaces_defaults(engine, tmp_path):
    writer = onnxruntime.AdapterFormat()
    writer.set_parameters({"w": onnxruntime.OrtValue.ortvalue_from_numpy(normal(2))})
    writer.export_adapter(path := str(tmp_path / "a.onnx_adapter"))
    model = parsed("main (float[2] x, float[2] w) => (float[2] y) <float[2] w = {0, 0}> { y = Add(x, w) }")
    adapter, options = engine.LoraAdapter(), engine.RunOptions()
    adapter.Load(path)
    options.add_active_adapter(adapter)
    assert_same(session(model, engine=engine).run(None, {"x": normal(2)}, options), [2 * normal(2)])


def in_ort_format(model, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "model.ort"), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return Path(options.optimized_model_filepath)


MIXED = """main (float[n, 2] x, bool c) => (seq(map(string, float)) scores, string[2] words) <string[2] w = {"a", "b"}> {
    y = If(c) <then_branch = yes () => (float[n, 2] t) { t = LeakyRelu<alpha = 0.3>(x) },
               else_branch = no () => (float[n, 2] e) { e = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(x) }>
    scores = ai.onnx.ml.ZipMap<classlabels_strings = ["p", "q"]>(y) words = Identity(w) }"""


@pytest.mark.parametrize(
    ("model", "feed"),
    [
        (onnx.load(DIGITS), IMAGES),
        *((parsed(MIXED), {"x": normal(3, 2), "c": np.array(c)}) for c in (True, False)),
    ],
    ids=["digits", "then", "else"],
)
def test_an_ort_file_is_read(model, feed, tmp_path):
    path = in_ort_format(model, tmp_path)
    theirs = session(path, engine=onnxruntime)
    for ours in (session(path), sardonyx.InferenceSession(path.read_bytes())):
        assert [(own.name, own.shape) for own in ours.get_inputs()] == [
            (own.name, own.shape) for own in theirs.get_inputs()
        ]
        assert_same(ours.run(None, feed), theirs.run(None, feed))


def test_a_damaged_ort_file_gives_an_error_or_a_model(tmp_path):
    whole, random = in_ort_format(parsed(MIXED), tmp_path).read_bytes(), np.random.default_rng(0)
    with pytest.raises(sardonyx.errors.InvalidProtobuf, match="damaged or incomplete"):
        sardonyx.InferenceSession(whole[: len(whole) // 2])
    for place, byte in zip(random.integers(8, len(whole), 300), random.bytes(300), strict=True):
        try:
            sardonyx.InferenceSession(whole[:place] + bytes([byte]) + whole[place + 1 :])
        except sardonyx.SardonyxError as error:
            assert not isinstance(error, sardonyx.errors.RuntimeException), error


def test_the_optimised_model_is_saved_as_onnx_and_never_as_ort(tmp_path):
    options = sardonyx.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "x.ort")
    with pytest.raises(sardonyx.errors.NotImplemented, match="cannot be saved in the ORT format"):
        sardonyx.InferenceSession(shifted(), options)
    options.optimized_model_filepath = str(tmp_path / "x.onnx")
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "x.bin")
    sardonyx.InferenceSession(shifted(), options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["x.bin", "x.onnx"]
    assert_same(session(tmp_path / "x.onnx", engine=onnxruntime).run(None, X), [X["x"] + WEIGHTS])
