"""Symbolic shapes: the context, its events, the formulas, and the limits."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, parser
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from real_models import fetch
from support import normal, session
from test_cli import command

import sardonyx
from sardonyx import Dim
from sardonyx.shape_inference import infer_shapes, infer_shapes_path
from sardonyx.shapes import Descriptor, ShapesContext

CASES = Path(__file__).parent / "cases"
FORMULAS = {
    "broadcast_unrelated_symbols": {"y": "[2, broadcast(total, past + seq)]"},
    "dim_value_minus_one": {"y": "[batch, a_1 + b_1]"},
    "expand_through_where": {"y": "[batch, rows, width]"},
    "if_branches_differ_in_rank": {"picked": "[...]"},
    "nonzero_separate_counts": {
        "above": "[2, NonZero_n]",
        "below": "[2, NonZero_n_2]",
        "found": "[NonZero_n]",
    },
    "odd_dim_names": {"y": '[batch size, 2d-maps, ("Axis.2" + 1)//3]'},
    "reshape_zero_and_minus_one": {
        "heads": "[batch, seq, 3, 4]",
        "rows": "[batch*seq, 12]",
        "restored": "[batch, seq, 12]",
    },
    "slice_symbolic_bounds": {
        "whole": "[length]",
        "head": "[min(length, 4)]",
        "evens": "[(length + 1)//2]",
        "tail": "[length if keep == 0 else min(keep, length)]",
    },
    "stale_value_info": {"hidden": "[batch, 4]", "y": "[batch, 4]"},
}
BRANCHES = """g (bool c, float[n] a, float[m] b) => (float[?] y) {
    x = Neg(a)
    y = If(c) <then_branch = t () => (float[?] p) { p = Abs(x) },
               else_branch = e () => (float[?] q) { q = Abs(b) }>
}"""


def parse(graph):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "my" : 1]> {graph}')


def inferred(model, **options):
    shapes = ShapesContext()
    shapes.infer_model(parse(model) if isinstance(model, str) else model, **options)
    return shapes


def shape(shapes, name):
    return "[" + str(shapes[name]).partition("[")[2]


def declared(values):
    return {x.name: [d.dim_param or d.dim_value for d in x.type.tensor_type.shape.dim] for x in values}


def texts(pairs):
    return [(str(a), str(b)) for a, b in pairs]


def allows(shapes, **sizes):
    functions = {"broadcast": lambda a, b: b if a == 1 else a}
    return all(eval(f"{limit.unless} or {limit.condition}", functions, sizes) for limit in shapes.limits())


def runs(loaded, feed):
    try:
        loaded.run(None, feed)
    except (sardonyx.SardonyxError, Fail, InvalidArgument, RuntimeException):
        return False
    return True


def test_every_case_about_shapes_has_its_formulas():
    kinds = {path.parent.name: json.loads(path.read_text())["kind"] for path in CASES.glob("*/case.json")}
    assert {name for name, kind in kinds.items() if kind == "shapes"} == set(FORMULAS)


@pytest.mark.parametrize("use_declared", [False, True])
@pytest.mark.parametrize("case", FORMULAS)
def test_formulas(case, use_declared):
    shapes = inferred(CASES / case / "model.onnx", use_declared=use_declared)
    assert {name: shape(shapes, name) for name in FORMULAS[case]} == FORMULAS[case]


def test_descriptors_by_name():
    shapes = ShapesContext()
    shapes["x"] = Descriptor.tensor(np.float32, ["n", 6])
    shapes["to"] = Descriptor.tensor(np.int64, [2], ["2*n", 3])
    shapes["list"] = Descriptor.sequence(np.float32, [None, 4], "count")
    shapes.infer_nodes(
        [helper.make_node("Gelu", ["y"], ["z"]), helper.make_node("Reshape", ["x", "to"], ["y"])]
    )
    shapes.infer_node(helper.make_node("Shape", ["z"], ["sizes"]))
    assert (shapes["z"].dtype, shapes["z"].shape) == (np.float32, (Dim("2*n"), 3))
    assert shapes["sizes"].values == [Dim("2*n"), 3]
    assert (shapes["list"].kind, shapes["list"].shape, shapes["list"].length) == (
        "sequence",
        (None, 4),
        Dim("count"),
    )
    assert (list(shapes), len(shapes)) == (["list", "sizes", "to", "x", "y", "z"], 6)
    with pytest.raises(sardonyx.SardonyxError, match="`absent` is not defined"):
        shapes.infer_node(helper.make_node("Neg", ["absent"], ["w"]))
    with pytest.raises(sardonyx.SardonyxError, match="`y` is defined twice"):
        shapes.infer_node(helper.make_node("Neg", ["x"], ["y"]))
    shapes.clear()
    assert (len(shapes), "x" in shapes) == (0, False)


def test_opsets_and_functions():
    shapes = ShapesContext()
    shapes.set_opset("", 11)
    assert (shapes.opset("ai.onnx"), shapes.opset("my"), shapes.opsets()) == (11, None, {"ai.onnx": 11})
    shapes["x"] = Descriptor.tensor(np.float32, ["n"])
    shapes.infer_node(helper.make_node("Unsqueeze", ["x"], ["row"], axes=[0]))
    twice = parser.parse_function(
        '<domain: "my", opset_import: ["" : 21]> Twice (a) => (c) { b = Neg(a) c = Concat <axis = 0> (a, b) }'
    )
    shapes.set_function(twice)
    assert (shapes.functions(), shapes.function("my", "Twice")) == ([("my", "Twice")], twice)
    shapes.infer_node(helper.make_node("Twice", ["row"], ["y"], domain="my"))
    assert (list(shapes), shape(shapes, "y")) == (["row", "x", "y"], "[2, n]")
    shapes.clear_functions()
    shapes.clear_opsets()
    assert (shapes.function("my", "Twice"), shapes.opset("")) == (None, None)


def test_an_unknown_operator_costs_only_what_depends_on_it():
    graph = (
        "g (float[n] x) => (float[?] y, float[?] z) <float[n, k] a> { a = my.Odd(x) y = Neg(a) z = Neg(x) }"
    )
    shapes = inferred(graph)
    assert (shapes["y"].shape, shape(shapes, "z")) == (None, "[n]")
    assert ["my.Odd" in reason for reason in shapes.skipped()] == [True]
    assert shape(inferred(graph, use_declared=True), "y") == "[n, k]"


def test_shape_functions_override_built_in_rules_in_subgraphs_too():
    def doubled(inputs, attributes):
        return [Descriptor.tensor(inputs[0].dtype, [inputs[0].shape[0] * 2])]

    shapes = ShapesContext()
    shapes.set_shape_function("", "Abs", doubled)
    assert (shapes.shape_function("ai.onnx", "Abs"), shapes.shape_functions()) == (
        doubled,
        [("ai.onnx", "Abs")],
    )
    shapes.infer_model(parse(BRANCHES))
    assert shape(shapes.child(1, "then_branch"), "p") == "[2*n]"
    assert [shapes.remove_shape_function("ai.onnx", "Abs") for _ in range(2)] == [True, False]
    shapes.set_shape_function("my", "Odd", lambda inputs, attributes: [1 / 0])
    with pytest.raises(sardonyx.SardonyxError, match="ZeroDivisionError"):
        shapes.infer_node(helper.make_node("Odd", ["x"], ["z"], domain="my"))
    shapes.clear_shape_functions()
    assert shapes.shape_functions() == []


def test_constraints_and_bounds():
    shapes = ShapesContext()
    added = [shapes.add_constraint(*pair) for pair in [("a", "b"), ("b", "a"), ("a", "a")]]
    assert (added, shapes.has_constraint("b", "a")) == ([True, False, False], True)
    added = [shapes.add_upper_bound(*pair) for pair in [("k", "n"), ("k", "n"), ("k", "k"), ("", "n")]]
    assert (added, texts(shapes.upper_bounds())) == ([True, False, False, False], [("k", "n")])
    assert [shapes.has_upper_bound(*pair) for pair in ["kn", "nk", "xx"]] == [True, False, True]
    shapes["x"] = Descriptor.tensor(np.float32, ["min(k, n)", "a - b"])
    shapes.infer_node(helper.make_node("Neg", ["x"], ["y"]))
    shapes.clear_constraints()
    shapes.clear_upper_bounds()
    shapes.infer_node(helper.make_node("Neg", ["x"], ["z"]))
    assert (shape(shapes, "y"), shape(shapes, "z")) == ("[k, 0]", "[min(k, n), a - b]")


def test_sizes_that_depend_on_the_data_have_bounds_and_stable_symbols():
    shapes = inferred("""g (float[n] x, bool[n] c, int64[1] k, int64[1] j, float[1, n, 4] boxes, float[1, 1, n] s)
        => (float[?] a, float[?] b, float[?] d, float[?] u, float[?] v, int64[?] w, int64[?] w2, int64[?] z) {
        a, ai = TopK(x, k)
        b, bi = TopK <largest = 0> (x, k)
        d, di = TopK(x, j)
        u = Unique(x)
        v = Compress(x, c)
        w = NonZero(c)
        w2 = NonZero(c)
        most = Constant <value_ints = [9]> ()
        z = NonMaxSuppression(boxes, s, most)
    }""")
    assert [shape(shapes, name) for name in "abd"] == ["[TopK_k]", "[TopK_k]", "[TopK_k_2]"]
    assert shapes["w"] == shapes["w2"]
    for symbol in ["TopK_k", "TopK_k_2", "Unique_n", "Compress_n", "NonZero_n"]:
        assert shapes.has_upper_bound(symbol, "n")
    assert shapes.has_upper_bound("NonMaxSuppression_n", "min(n, 9)")


def test_branches_keep_their_contexts_and_are_written_back():
    model = parse(BRANCHES)
    shapes = inferred(model)
    assert shapes.children() == [(1, "else_branch"), (1, "then_branch")]
    assert (shapes.child(0, "body"), texts(shapes.upper_bounds())) == (None, [("If_n", "max(m, n)")])
    shapes.write_model(model)
    assert declared([*model.graph.value_info, *model.graph.output]) == {"x": ["n"], "y": ["If_n"]}
    assert declared(model.graph.node[1].attribute[1].g.output) == {"q": ["m"]}


def test_only_the_carried_sizes_that_change_become_symbols():
    shapes = inferred("""g (int64 count, float[n, 3] x) => (float[?, ?] grown, float[?, ?] same) {
        grown, same = Loop(count, , x, x) <body = b (int64 i, bool c, float[] p, float[] q)
            => (bool c2, float[] p2, float[] q2) { c2 = Identity(c) p2 = Concat <axis = 0> (p, x) q2 = Neg(q) }>
    }""")
    assert shape(shapes, "same") == "[n, 3]"
    for rows, columns in [shapes["grown"].shape, shapes.child(0, "body")["p2"].shape]:
        assert (rows.evaluate({"n": 2}), columns) == (None, 3)


def test_declared_names_replace_our_symbols_but_not_an_input_dimension():
    graph = "g (float[n] x) => (int64[1, hits] y, float[n] z) { y = NonZero(x) z = Unique(x) }"
    shapes = inferred(graph, use_declared=True)
    assert texts(shapes.upper_bounds()) == [("hits", "n"), ("Unique_n", "n")]
    assert (shape(shapes, "y"), shape(shapes, "z")) == ("[1, hits]", "[Unique_n]")


def test_events():
    assert inferred(BRANCHES).events() == []
    shapes, streamed = ShapesContext(), []
    shapes.record_events()
    shapes.stream_events(streamed.append)
    shapes.infer_model(parse(BRANCHES))
    events = shapes.events()
    assert events == streamed
    added = {
        e.name: (e.dtype, e.shape, e.op_type, e.node_index, e.enclosing) for e in events if e.kind == "add"
    }
    assert added["c"] == (np.bool_, "[]", None, -1, None)
    assert added["p"] == (np.float32, "[n]", "Abs", 0, (1, "then_branch"))
    computed = next(e for e in events if e.kind == "compute_node")
    assert (computed.domain, computed.op_type, computed.inputs) == ("ai.onnx", "Neg", ("a",))
    assert texts(e.operands for e in events if e.kind == "constraint_max") == [("If_n", "max(m, n)")]

    shapes.clear()
    shapes.clear_events()
    shapes.infer_model(parse("g (float[n] x) => (float[] y) <float[2, 1] w = {1, 2}> { y = MatMul(x, w) }"))
    kinds = [(e.kind, e.name, e.node_index) for e in shapes.events()]
    assert {("add", "w", -2), ("constraint", None, 0), ("replace", "x", None)} <= set(kinds)


def test_a_node_that_no_output_needs_has_a_shape_but_sets_no_limit():
    shapes = inferred("g (float[n] x, float[3, 2] w) => (float[?] y) { dead = MatMul(x, w) y = Neg(x) }")
    assert (shape(shapes, "dead"), shape(shapes, "y"), shapes.limits()) == ("[2]", "[n]", [])


def test_limits_of_a_feature_pyramid_agree_with_onnxruntime():
    model = parse("""g (float[1, 1, h, 32] x) => (float[?, ?, ?, ?] y)
        <float[1, 1, 1, 1] w = {1}, float[4] scales = {1, 1, 8, 8}> {
        fine = Conv <strides = [4, 4]> (x, w)
        coarse = Conv <strides = [8, 8]> (fine, w)
        enlarged = Resize(coarse, , scales)
        y = Add(fine, enlarged)
    }""")
    shapes, theirs, ours = inferred(model), session(model, False, engine=onnxruntime), session(model)
    assert shapes.limits()[-1].condition == "1 <= h <= 4 or (h + 3) % 32 <= 3"
    assert (allows(shapes, h=61), allows(shapes, h=60)) == (True, False)
    for h in range(1, 100):
        feed = {"x": normal(1, 1, h, 32)}
        assert allows(shapes, h=h) == runs(theirs, feed) == runs(ours, feed), h


def test_limits_of_a_gathered_mask_agree_with_onnxruntime():
    model = parse("""g (float[past] a, float[seq] b, float[1, total] mask) => (float[?] y)
        <int64 zero = {0}, int64 one = {1}, int64[1] last = {-1}> {
        both = Concat <axis = 0> (a, b)
        count = Size(both)
        positions = Range(zero, count, one)
        column = Unsqueeze(positions, last)
        sizes = Shape(column)
        row = Expand(zero, sizes)
        places = Concat <axis = -1> (row, column)
        y = GatherND(mask, places)
    }""")
    shapes, theirs = inferred(model), session(model, False, engine=onnxruntime)
    assert [(x.condition, x.op_type) for x in shapes.limits()] == [("past + seq <= total", "GatherND")]
    for total in range(1, 8):
        feed = {"a": normal(3), "b": normal(2), "mask": normal(1, total)}
        assert allows(shapes, past=3, seq=2, total=total) == runs(theirs, feed)


def test_a_limit_sets_apart_the_empty_inputs_that_need_not_meet_it():
    model = parse("""g (float[batch, n] x) => (float[?, ?] y) <int64[1] four = {4}> {
        rows = Shape <end = 1> (x)
        sizes = Concat <axis = 0> (rows, four)
        y = Reshape(x, sizes)
    }""")
    shapes, theirs = inferred(model), session(model, False, engine=onnxruntime)
    assert [(x.condition, x.unless) for x in shapes.limits()] == [("n == 4", "batch == 0")]
    for batch, n in [(0, 3), (1, 3), (1, 4)]:
        assert allows(shapes, batch=batch, n=n) == runs(theirs, {"x": normal(batch, n)})


SUBGRAPHS = {
    "a branch that a size chooses": """size = Size(m) c = Greater(size, one)
        y = If(c) <then_branch = t () => (float[?] a) { a = Add(x, three) },
                   else_branch = e () => (float[?] b) { b = Neg(x) }>""",
    "a branch that cannot run": """size = Size(m) c = Greater(size, one)
        y = If(c) <then_branch = t () => (float[?] a) { s = Shape(three) a = Reshape(four, s) },
                   else_branch = e () => (float[?] b) { b = Neg(x) }>""",
    "a branch that the data chooses": """y = If(flag) <
        then_branch = t () => (float[?] a) { a = Add(x, three) },
        else_branch = e () => (float[?] b) { b = Add(x, four) }>""",
    "a loop": """count = Size(m)
        y = Loop(count, , three) <body = b (int64 i, bool c, float[?] s) => (bool d, float[?] t) {
            d = Identity(c) t = Add(s, x) }>""",
    "a scan": """two = Concat <axis = 0> (m, three)
        y = Scan(three, two) <num_scan_inputs = 1, body = b (float[?] s, float e) => (float[?] t) {
            t = Add(s, x) }>""",
}


@pytest.mark.parametrize("name", SUBGRAPHS)
def test_limits_of_subgraphs_agree_with_onnxruntime(name):
    model = parse(f"""g (float[n] x, float[k] m, bool flag) => (float[?] y)
        <int64 one = {{1}}, float[3] three = {{1, 2, 3}}, float[4] four = {{1, 2, 3, 4}}> {{ {SUBGRAPHS[name]} }}""")
    shapes, theirs, ours = inferred(model), session(model, False, engine=onnxruntime), session(model)
    assert shapes.limits()
    assert all(x.op_type in ("Add", "Reshape") and " of `y`" in x.reason for x in shapes.limits())
    for n, k in np.ndindex(6, 3):
        feeds = [{"x": normal(n), "m": normal(k), "flag": np.array(flag)} for flag in (False, True)]
        assert [runs(ours, feed) for feed in feeds] == (ran := [runs(theirs, feed) for feed in feeds]), (n, k)
        assert allows(shapes, n=n, k=k) == any(ran), (n, k)


def test_every_tensor_of_minilm_is_resolved_and_its_limit_is_exact():
    shapes = inferred(fetch("minilm"))
    sizes = {"batch_size": 2, "sequence_length": 7}
    assert all(isinstance(dim, int) or dim.evaluate(sizes) for _, x in shapes.items() for dim in x.shape)
    assert [(x.condition, x.node) for x in shapes.limits()] == [
        ("sequence_length <= 512", "/embeddings/Add_1")
    ]
    theirs = session(fetch("minilm"), engine=onnxruntime)
    feeds = [{x.name: np.ones((1, n), np.int64) for x in theirs.get_inputs()} for n in (512, 513)]
    assert [runs(theirs, feed) for feed in feeds] == [True, False]


def test_the_interface_of_onnx(tmp_path):
    model = parse(
        "g (float[n, 2] x, float[3] b) => (float[?] y, float[7] z) { y = Flatten(x) z = Add(x, b) }"
    )
    assert declared(infer_shapes(model).graph.output) == {"y": ["n", 2], "z": [7]}
    with pytest.raises(sardonyx.SardonyxError, match="must broadcast"):
        infer_shapes(model.SerializeToString(), strict_mode=True)

    path = shutil.copy(CASES / "external_data_absent" / "model.onnx", tmp_path)
    original = onnx.load(path, load_external_data=False)
    original.graph.output[0].type.tensor_type.ClearField("shape")
    Path(path).write_bytes(original.SerializeToString())
    infer_shapes_path(path, strict_mode=True)
    annotated = onnx.load(path, load_external_data=False)
    assert annotated.graph.initializer == original.graph.initializer
    assert annotated.graph.output[0].type.tensor_type.shape.dim
    assert annotated == infer_shapes(original, strict_mode=True)


def test_the_command(tmp_path):
    model = CASES / "reshape_zero_and_minus_one" / "model.onnx"
    assert "rows        float32[batch*seq, 12]" in command("shapes", model).stdout
    report = json.loads(command("shapes", model, "--json", "--events").stdout)
    assert {x["name"]: x["shape"] for x in report["tensors"]}["rows"] == ["batch*seq", 12]
    assert (report["events"][0]["name"], report["events"][0]["node_index"]) == ("x", -1)
    assert command("shapes", model, "--why", "rows").stdout.splitlines()[1:5] == [
        "axis 0",
        "  batch*seq is made by Reshape `rows` from batch and seq",
        "  batch is axis 0 of input `x`",
        "  seq is axis 1 of input `x`",
    ]
    assert "`rows`" in command("shapes", model, "--why", "rowz", status=1).stderr
    command("shapes", model, "-o", tmp_path / "out.onnx")
    assert declared(onnx.load(tmp_path / "out.onnx").graph.output)["rows"] == ["batch*seq", 12]
