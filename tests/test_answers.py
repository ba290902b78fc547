"""Limits, default sizes and forecasts in the form that a person would give them."""

import json

import numpy as np
import onnx
from onnx import parser
from onnx.helper import make_node
from support import build, normal, session
from test_cli import command

from sardonyx.shapes import Descriptor, ShapesContext, fit, forecast

COLUMNS = "(float[?, 1] a, float[?, 1] b, float[?, 1] c) => (float[?, 3] y) { y = Concat<axis = 1>(a, b, c) }"


def test_one_size_serves_inputs_that_must_be_equal(tmp_path):
    onnx.save(build(COLUMNS), tmp_path / "model.onnx")
    result = command("bench", tmp_path / "model.onnx", "-d", "b_0=7", "--runs", 1, "--json")
    assert [own["shape"] for own in json.loads(result.stdout)["inputs"]] == [[7, 1]] * 3 and not result.stderr
    assert set(forecast(session(build(COLUMNS)), {"c_0": 5}).dims.values()) == {5}
    [size] = set(fit(session(build(COLUMNS)), 1 << 20).dims.values())
    assert 80_000 < size <= (1 << 20) // 12


def test_a_default_size_is_a_legal_one(tmp_path):
    model = build("(float[n, 1, h, w] x) => (float[n, 1, ?, ?] y) { y = Conv(x, W) }", W=(1, 1, 5, 9))
    onnx.save(model, tmp_path / "model.onnx")
    figures = json.loads(command("bench", tmp_path / "model.onnx", "--runs", 1, "--json").stdout)
    assert figures["inputs"][0]["shape"] == [1, 1, 5, 9]


def test_fit_says_whether_a_limit_or_memory_ended_it():
    text = """(float[n, 8] x) => (float[n, 8] y) <int64[1] zero = {0}> {
        n = Shape<end = 1>(x)  rows = Slice(Table, zero, n, zero)  y = Add(x, rows) }"""
    running = session(build(text, Table=normal(500, 8)))
    roomy = fit(running, 1 << 30)
    assert (roomy.dims, roomy.stopped_by.condition) == ({"n": 500}, "n <= 500")
    tight = fit(running, forecast(running, {"n": 300}).peak_bytes)
    assert 300 <= tight.dims["n"] < 310 and tight.stopped_by is None


def test_tree_ensembles_are_described(tmp_path):
    model = parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3]>
        g (float[n, 1] x) => (float[n, 1] y) { y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1,
            nodes_treeids = [0, 0, 0, 0, 0, 1], nodes_nodeids = [0, 1, 2, 3, 4, 0], nodes_featureids = [0, 0, 0, 0, 0, 0],
            nodes_modes = ["BRANCH_LEQ", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF", "LEAF"], nodes_values = [0.0, 0.0, 1.0, 0.0, 0.0, 0.0],
            nodes_truenodeids = [1, 0, 3, 0, 0, 0], nodes_falsenodeids = [2, 0, 4, 0, 0, 0], target_treeids = [0, 0, 0, 1],
            target_nodeids = [1, 3, 4, 0], target_ids = [0, 0, 0, 0], target_weights = [1.0, 2.0, 3.0, 4.0]>(x) }""")
    onnx.save(model, path := tmp_path / "model.onnx")
    want = {"node": "y", "trees": 2, "branches": 2, "leaves": 4, "depth": 2, "comparisons": 2, "outputs": 1}
    assert json.loads(command("inspect", path, "--json").stdout)["tree_ensembles"] == [want]
    assert "2 trees of depth up to 2" in command("cost", path, "-d", "n=1").stdout


def test_a_context_promises_the_symbol_of_each_k():
    shapes = ShapesContext()
    shapes["x"] = Descriptor.tensor(np.float32, ["n"])
    shapes["k"] = shapes["j"] = Descriptor.tensor(np.int64, [1])
    assert [str(shapes.topk_dim(name)) for name in "jkj"] == ["TopK_k", "TopK_k_2", "TopK_k"]
    shapes.infer_node(make_node("TopK", ["x", "k"], ["top", "places"]))
    assert shapes["top"].shape == (shapes.topk_dim("k"),) and str(shapes.topk_dim("k")) == "TopK_k_2"


def test_events_carry_dims_and_the_current_place():
    shapes, x = ShapesContext(), Descriptor.tensor(np.float32, ["n", 3])
    assert not shapes.is_recording_events() and not shapes.is_streaming_events()
    shapes.record_events()
    shapes.stream_events(lambda event: None)
    shapes.set_current_node(4)
    shapes.set_current_subgraph((2, "body"))
    shapes["x"] = shapes["x"] = x
    assert shapes.is_recording_events() and shapes.is_streaming_events()
    assert (shapes.current_node(), shapes.current_subgraph()) == (4, (2, "body"))
    got = [(own.kind, own.dims, own.node_index, own.enclosing) for own in shapes.events()]
    assert got == [(kind, list(x.shape), 4, (2, "body")) for kind in ("add", "replace")]


def test_sequences_children_and_sorted_equalities():
    shapes, child = ShapesContext(), ShapesContext()
    shapes["x"] = child["inner"] = Descriptor.tensor(np.float32, [1])
    shapes.set_sequence("s", Descriptor.sequence(np.float32))
    assert list(shapes.sequences()) == ["s"] and shapes.has_sequence("s") and shapes.sequence("x") is None
    shapes.clear_sequences()
    shapes.set_child(3, "body", child)
    assert list(shapes) == ["x"] and "inner" in shapes.child(3, "body")
    for pair, want in [("zy", ["yz"]), ("ba", ["ab", "yz"])]:
        shapes.add_constraint(*pair)
        assert [f"{a}{b}" for a, b in shapes.constraints()] == want
