"""Subgraphs, sequences and optionals."""

import numpy as np
import onnx
import pytest
from onnx.parser import parse_model
from support import check, ints, normal, run, session

TRUE, FALSE = np.array(True), np.array(False)


def model(text, opset=21):
    parsed = parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')
    for output in parsed.graph.output:
        output.CopyFrom(onnx.ValueInfoProto(name=output.name))
    return parsed


def branches(then, otherwise):
    return f"""g (bool c, float[n, m] x) => (int64 s, float y) {{
        y = If(c) <then_branch = a () => (t) {{ {then} }}, else_branch = b () => (e) {{ {otherwise} }}>
        s = Shape(y)
    }}"""


@pytest.mark.parametrize(
    ("then", "otherwise"),
    [
        ("t = Neg(x)", "e = Transpose(x)"),
        ("t = Concat<axis = 0>(x, x)", "e = ReduceMax<keepdims = 0>(x)"),
        ("z = NonZero(x) t = Cast<to = 1>(z)", "e = Identity(x)"),
    ],
)
@pytest.mark.parametrize("condition", [TRUE, FALSE])
def test_branches_that_differ_in_shape(then, otherwise, condition):
    check(model(branches(then, otherwise)), {"c": condition, "x": normal(3, 4)})


def test_a_branch_needs_nothing_unless_it_is_taken():
    runner = session(model(branches("t = MatMul(x, x)", "e = Neg(x)")))
    assert runner.run(None, {"c": FALSE, "x": normal(2, 3)})[0].tolist() == [2, 3]
    with pytest.raises(Exception, match="needs m == n"):
        runner.run(None, {"c": TRUE, "x": normal(2, 3)})


LOOPS = {
    "a shape that grows": "next = Concat<axis = 0>(v, x) item = Neg(x) go = Identity(c)",
    "axes that swap": "next = Transpose(v) item = Shape(v) go = Identity(c)",
    "a rank that grows": "axis = Constant<value_ints = [0]>() next = Unsqueeze(v, axis) item = Identity(i) go = Identity(c)",
    "an early exit": "one = Constant<value_int = 1>() go = Less(i, one) next = Add(v, x) item = Identity(v)",
}


@pytest.mark.parametrize("body", LOOPS.values(), ids=LOOPS)
@pytest.mark.parametrize("count", [1, 4])
def test_loops(body, count):
    text = f"""g (int64 count, bool start, float[n, m] x) => (int64 s, int64 t, float last, float all) {{
        last, all = Loop(count, start, x) <body = b (int64 i, bool c, v) => (go, next, item) {{ {body} }}>
        s = Shape(last)
        t = Shape(all)
    }}"""
    check(model(text), {"count": np.array(count), "start": TRUE, "x": normal(2, 3)})


@pytest.mark.parametrize(("count", "start"), [(0, TRUE), (-1, TRUE), (3, FALSE)])
def test_a_loop_that_never_runs(count, start):
    text = f"""g (int64 count, bool start, float[n, m] x) => (float last, float all) {{
        last, all = Loop(count, start, x) <body = b (int64 i, bool c, v) => (go, next, item) {{
            {LOOPS["a shape that grows"]}
        }}>
    }}"""
    x = normal(2, 3)
    check(model(text), {"count": np.array(count), "start": start, "x": x}, [x, normal(0, 2, 3)])


def test_a_loop_that_collects_tensors_of_many_sizes():
    text = """g (int64 count, float[n, m] x) => (float y, int64 length) {
        none = SequenceEmpty()
        all, last = Loop(count, "", none, x) <body = b (int64 i, bool c, list, v) => (go, longer, next) {
            go = Identity(c)
            longer = SequenceInsert(list, v)
            next = Concat<axis = 0>(v, v)
        }>
        y = ConcatFromSequence<axis = 0>(all)
        length = SequenceLength(all)
    }"""
    check(model(text), {"count": np.array(3), "x": normal(2, 3)})


@pytest.mark.parametrize("count", [0, 1, 4])
@pytest.mark.parametrize(
    "step",
    [
        "longer = SequenceInsert(list, i)  seen = Identity(i)",
        "one = SequenceInsert(list, i)  two = SequenceInsert(one, count)  longer = Identity(two)  seen = Identity(i)",
        "longer = SequenceInsert(list, i)  seen = SequenceLength(list)",
        "longer = SequenceInsert(list, i)  seen = SequenceLength(longer)",
        "front = Constant<value_int = 0>()  longer = SequenceInsert(list, i, front)  seen = Identity(i)",
        "longer = SequenceConstruct(i)  seen = Identity(i)",
    ],
)
def test_a_loop_that_appends_to_a_list_which_it_may_also_read(step, count):
    text = f"""g (int64 count) => (int64 y, int64 total) {{
        start = SequenceConstruct(count, count)
        all, total = Loop(count, "", start, count) <body = b (int64 i, bool c, list, sum) => (go, longer, more) {{
            go = Identity(c)  {step}  more = Add(sum, seen)
        }}>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(all)
    }}"""
    check(model(text), {"count": np.array(count)})


SUM = "body = b (float[2] s, float[2] row) => (float[2] next, float[2] item) { next = Add(s, row) item = Neg(next) }"


def test_scan_axes_and_directions():
    text = f"""g (float[2] start, float[2, n] x) => (float last, float all) {{
        last, all = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
            scan_output_axes = [1], scan_output_directions = [1], {SUM}>
    }}"""
    check(model(text), {"start": normal(2), "x": normal(2, 5)})
    check(model(text), {"start": normal(2), "x": normal(2, 0)}, [normal(2), normal(2, 0)])


def test_the_batched_scan_of_opset_8():
    text = f"""g (int64[3] lengths, float[3, 2] start, float[3, 4, 2] x) => (float last, float all) {{
        last, all = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1], {SUM}>
    }}"""
    check(model(text, 8), {"lengths": ints(4, 1, 3), "start": normal(3, 2), "x": normal(3, 4, 2)})


@pytest.mark.parametrize(
    "split", ["SplitToSequence<axis = 1, keepdims = 0>(x)", "SplitToSequence<axis = 1>(x, two)"]
)
@pytest.mark.parametrize("position", [0, -1])
def test_sequences(split, position):
    text = f"""g (float[n, m] x, int64 at) => (float item, float joined, int64 s) {{
        two = Constant<value_int = 2>()
        parts = {split}
        item = SequenceAt(parts, at)
        fewer = SequenceErase(parts, two)
        again = SequenceInsert(fewer, item, at)
        joined = ConcatFromSequence<axis = -1>(again)
        s = Shape(joined)
    }}"""
    check(model(text), {"x": normal(3, 7), "at": np.array(position)})


def test_errors():
    text = "g (float[n] x, int64 at) => (float y) { all = SequenceConstruct(x, x) y = SequenceAt(all, at) }"
    with pytest.raises(Exception, match="position 2 is out of range"):
        run(model(text), {"x": normal(1), "at": np.array(2)})
    with pytest.raises(Exception, match="holds nothing"):
        run(model("g (optional(float[1]) x) => (float y) { y = OptionalGetElement(x) }"), {"x": None})
