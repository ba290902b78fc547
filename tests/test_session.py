"""The Python session: what it takes and gives, and how it refuses bad input."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from isolation import status_bytes
from onnx import helper
from support import assert_same, make_model, normal, one_node, restated, session

import sardonyx
from sardonyx import errors


def adder():
    model, _ = one_node("Add", normal(2, 3), normal(2, 3))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return session(model)


def test_a_model_loads_from_text_path_or_bytes(tmp_path):
    model, feed = one_node("Neg", normal(3))
    path = tmp_path / "modèle.onnx"
    path.write_bytes(model.SerializeToString())
    for source in (path, str(path), path.read_bytes()):
        assert_same(sardonyx.InferenceSession(source).run(None, feed), [-feed["x0"]])


def test_outputs_are_chosen_by_name_and_share_nothing():
    x = normal(100, 100)
    nodes = [helper.make_node("Neg", ["x"], ["minus"]), helper.make_node("Identity", ["x"], ["same"])]
    first, same, second = session(make_model(nodes, {"x": x}, ["same", "minus"])).run(
        ["minus", "same", "minus"], {"x": x}
    )
    first[:], same[:] = 0, 0
    assert_same([second, x], [-normal(100, 100), normal(100, 100)])


def test_an_output_outlives_later_runs_and_its_session():
    model, feed = one_node("Neg", normal(512, 512))
    loaded = session(model)
    [first] = loaded.run(None, feed)
    for _ in range(3):
        loaded.run(None, {"x0": np.ones((512, 512), np.float32)})
    del loaded
    assert_same(first, -feed["x0"])


@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, np.ndarray.tolist, lambda x: x.astype(">f4"), lambda x: x.repeat(2, 1)[:, ::2]],
)
def test_an_input_may_have_any_layout(convert):
    a, b = normal(2, 3), normal(2, 3, seed=1)
    assert_same(adder().run(None, {"x0": convert(a), "x1": b}), [a + b])


@pytest.mark.skipif(sys.platform != "linux", reason="it resets the peak memory through /proc")
def test_a_contiguous_input_is_not_copied():
    model, feed = one_node("ReduceMax", np.ones(1 << 25, np.float32))
    loaded = session(model)
    Path("/proc/self/clear_refs").write_text("5")
    before = status_bytes("VmHWM")
    loaded.run(None, feed)
    assert status_bytes("VmHWM") - before < feed["x0"].nbytes / 4


def test_other_python_threads_run_during_a_run():
    model, feed = one_node("MatMul", normal(768, 768), normal(768, 768))
    loaded, go, witnessed = session(model), threading.Event(), []
    witness = threading.Thread(target=lambda: go.wait() and witnessed.append(True))
    witness.start()
    interval = sys.getswitchinterval()
    # With no switching by time, the witness can run only if this thread lets go of the lock.
    sys.setswitchinterval(1000)
    try:
        go.set()
        assert any(loaded.run(None, feed) and witnessed for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
        witness.join()


def test_many_threads_share_a_session():
    model, _ = restated(*one_node("MatMul", normal(1, 64), normal(64, 64), constant=[1]), "symbolic")
    loaded, feeds = session(model), [{"x0": normal(rows, 64)} for rows in range(200)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda feed: loaded.run(None, feed), feeds))
    assert_same(results, [loaded.run(None, feed) for feed in feeds], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x1": None}, "input `x1` is missing"),
        ({"x1": None, "x0": None}, "inputs `x0`, `x1` are missing"),
        ({"X1": normal(2, 3)}, "the model has no input `X1`\n  note: did you mean `x1`?"),
        ({"x1": np.zeros((2, 3))}, "input `x1`: expected float32 elements, found float64"),
        ({"x1": normal(6)}, "input `x1`: expected rank 2, found rank 1"),
        ({"x1": normal(2, 4)}, "input `x1`: expected size 3 on axis 1, found 4"),
        ({"x0": normal(5, 3)}, "input `x0` has an unsuitable size: rows is 5\n  note: node `y0` needs"),
        ({"x0": [[1.0], [2.0, 3.0]]}, "input `x0`: "),
        ({"x0": np.array([[object()]])}, "input `x0`: an array of object holds neither"),
    ],
)
def test_a_bad_input_is_named_and_the_session_survives(change, message):
    loaded, good = adder(), {"x0": normal(2, 3), "x1": normal(2, 3)}
    with pytest.raises(errors.InvalidArgument) as refusal:
        loaded.run(None, {name: value for name, value in (good | change).items() if value is not None})
    assert str(refusal.value).startswith(message)
    assert_same(loaded.run(None, good), [2 * normal(2, 3)])


def test_a_bad_file_is_named(tmp_path):
    with pytest.raises(errors.NoSuchFile, match="absent.onnx: no such file"):
        session(tmp_path / "absent.onnx")
    (tmp_path / "notes.onnx").write_text("These are not the weights that you are looking for.\n")
    with pytest.raises(errors.InvalidProtobuf, match="notes.onnx: "):
        session(tmp_path / "notes.onnx")


def test_unsupported_operators_are_listed_all_at_once():
    nodes = [
        helper.make_node("Warp", ["x"], ["a"], name="first", domain="acme"),
        helper.make_node("Weft", ["a"], ["b"]),
        helper.make_node("Warp", ["b"], ["y"], domain="acme"),
    ]
    with pytest.raises(errors.NotImplemented) as refusal:
        session(make_model(nodes, {"x": normal(2)}, ["y"]))
    assert str(refusal.value).splitlines() == [
        "unsupported operators: Weft, acme.Warp",
        "  note: Weft is used by node `b`",
        "  note: acme.Warp is used by 2 nodes, such as `first`",
    ]


def test_a_contradiction_names_the_node():
    model, _ = one_node("MatMul", normal(2, 3), normal(4, 5))
    with pytest.raises(errors.InvalidGraph, match=r"node `y0` \(MatMul\): the inner sizes .* \(3 and 4\)"):
        session(model)


def test_an_input_of_undeclared_rank_takes_any():
    model, _ = one_node("Softmax", normal(2))
    model.graph.input[0].type.tensor_type.ClearField("shape")
    loaded = session(model)
    for x in (normal(3), normal(2, 3, 4), normal(5)):
        assert_same(loaded.run(None, {"x0": x}), [np.exp(x) / np.exp(x).sum(-1, keepdims=True)])


def parsed(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> ' + text)


@pytest.mark.parametrize("trips", [0, 1, 5])
@pytest.mark.parametrize(
    "body",
    [
        "next = ScatterND(buffer, at, row)  seen = Identity(row)",
        "next = ScatterND(buffer, at, row)  seen = Identity(buffer)",
        "next = ScatterND(buffer, at, row)  seen = Add(next, buffer)",
        "seen = ReduceSum(buffer)  more = Add(row, seen)  own = ScatterND(buffer, at, more)  next = Identity(own)",
        "next = ScatterND(buffer, at, row)  seen = Identity(next)",
    ],
)
def test_a_loop_fills_a_buffer_and_leaves_its_input_alone(body, trips):
    model = parsed(f"""g (float[5, 3] x, int64 n) => (float[5, 3] y, float[] all) {{
        y, all = Loop(n, "", x) <body = b (int64 i, bool c, float[5, 3] buffer) => (bool on, float[5, 3] next, float[] seen)
        <int64[2] shape = {{1, 1}}> {{
            on = Identity(c)  at = Reshape(i, shape)  old = GatherND(x, at)  row = Exp(old)  {body}
        }}>
    }}""")
    inputs = {"x": normal(5, 3), "n": np.array(trips)}
    expected = session(model, engine=onnxruntime).run(None, inputs)
    assert_same(session(model).run(None, inputs)[: 1 + (trips > 0)], expected[: 1 + (trips > 0)])
    np.testing.assert_array_equal(inputs["x"], normal(5, 3))


def test_late_nodes_follow_their_operands_from_run_to_run():
    model = parsed("""g (float[n] x, int64[k] shape, int64[1] axis, float[k] scales) => (float[] y, float[] z) {
        r = Reshape(x, shape)  y = ReduceSum(r, axis)  z = Resize(r, "", scales)
    }""")
    ours, theirs = session(model), session(model, engine=onnxruntime)
    runs = [([2, 6], 0, 1), ([2, 6], 0, 1), ([2, 6], 1, 1), ([2, 6], 1, 2), ([3, 4], 1, 2), ([2, 3, 2], 1, 2)]
    for seed, (shape, axis, scale) in enumerate(runs):
        inputs = {"x": normal(12, seed=seed), "shape": np.array(shape), "axis": np.array([axis])}
        inputs["scales"] = np.full(len(shape), scale, np.float32)
        assert_same(ours.run(None, inputs), theirs.run(None, inputs))
