"""Operators that rearrange elements."""

import itertools

import numpy as np
import pytest
from support import assert_same, check, ints, normal, one_node, run, session

MAX, MIN = 2**63 - 1, -(2**63)
WORDS = np.array([["a", "b", "c"], ["d", "", "f"]], object)

CASES = [
    ("Transpose", [WORDS], {}),
    ("Concat", [WORDS, WORDS[:, :1]], {"axis": -1}),
    ("Concat", [normal(2, 0), normal(2, 3), normal(2, 1)], {"axis": 1}),
    ("Concat", [normal(3, 40000), normal(3, 50001)], {"axis": 1}),
    ("Split", [normal(2, 6)], {"axis": 1, "outputs": 3, "opset": 11}),
    ("Split", [normal(5, 2)], {"split": [0, 2, 3], "outputs": 3, "opset": 7}),
    ("Split", [WORDS, ints(2, 1)], {"axis": 1, "outputs": 2}),
    ("Split", [normal(7, 2)], {"num_outputs": 3, "outputs": 3}),
    ("Slice", [normal(4, 5)], {"starts": [1, -3], "ends": [MAX, -1], "opset": 9}),
    ("Slice", [WORDS, ints(-1), ints(MIN), ints(1), ints(-1)], {}),
    ("Slice", [normal(0, 3), ints(-1), ints(MIN), ints(0), ints(-1)], {}),
    ("Slice", [normal(4, 3), *np.int32([[1], [2**31 - 1], [0], [2]])], {}),
    ("Expand", [WORDS[:, :1], ints(2, 1, 4)], {}),
    ("Expand", [normal(3, 1), ints(0)], {}),
    ("Expand", [np.float16(2), ints(300, 400)], {}),
    ("Tile", [WORDS, ints(2, 3)], {}),
    ("Tile", [normal(2, 3), ints(0, 2)], {}),
    ("Pad", [normal(2, 3)], {"pads": [1, 0, 0, 2], "value": 1.5, "opset": 7}),
    ("Pad", [normal(0, 3), ints(1, 0, 1, 1)], {}),
    ("Pad", [normal(2, 90, 90, 8), ints(0, 1, 2, 0, 0, 2, 1, 0)], {"mode": "reflect"}),
    ("DepthToSpace", [normal(2, 18, 2, 3)], {"blocksize": 3, "mode": "CRD"}),
    ("SpaceToDepth", [normal(2, 2, 6, 3)], {"blocksize": 3}),
    ("ReverseSequence", [normal(4, 3, 2), ints(4, 0, 2)], {}),
]


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), CASES)
def test_agrees_with_onnxruntime(op_type, inputs, attributes):
    check(*one_node(op_type, *inputs, **attributes))
    check(*one_node(op_type, *inputs, constant=range(1, 5), **attributes))


def sliced(size, start, end, step):
    """The positions by the specification, which unlike Python clamps a backward start to 0."""
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


@pytest.mark.parametrize("constant", [(1, 2, 3, 4), (3,)])
def test_slice_bounds_on_any_size(constant):
    bounds = [MIN, -4, -1, 0, 2, 4, MAX]
    for start, end, step in itertools.product(bounds, bounds, [-2, -1, 1, 3, MAX]):
        model, feed = one_node(
            "Slice", normal(1), ints(start), ints(end), ints(0), ints(step), constant=constant
        )
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
        runner = session(model)
        for size in [5, 0, 1, 3]:
            (got,) = runner.run(None, feed | {"x0": np.arange(size, dtype=np.float32)})
            assert got.tolist() == list(sliced(size, start, end, step)), (size, start, end, step)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_crops_first_and_may_exceed_the_axis(mode):
    x = normal(4, 5, 2)
    check(
        *one_node("Pad", x, ints(-1, 7, 0, 9, -2, 0), mode=mode),
        [np.pad(x[1:, :3], [(0, 9), (7, 0), (0, 0)], mode)],
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_concat_of_many_rows_and_narrow_parts(dtype):
    parts = [(normal(9001, width, seed=width) ** 2 * 9).astype(dtype) for width in (1, 0, 3, 40, 2)]
    assert_same(run(*one_node("Concat", *parts, axis=1)), [np.hstack(parts)], rtol=0, atol=0)


def test_concat_ignores_an_empty_input_of_another_rank():
    x = normal(2, 3)
    assert_same(run(*one_node("Concat", normal(0), x, x, axis=1)), [np.hstack([x, x])])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "words"),
    [
        ("Concat", [normal(2, 3), normal(3, 3)], {"axis": 1}, "must agree on axis 0"),
        ("Split", [normal(5), ints(2, 2)], {"outputs": 2}, "must add up"),
        ("Slice", [normal(5), ints(0), ints(3), ints(0), ints(0)], {}, "step cannot be 0"),
        ("Pad", [normal(2), ints(-2, -1)], {}, "cannot remove more"),
        ("Pad", [normal(0), ints(1, 1)], {"mode": "edge"}, "only with a constant"),
        ("Tile", [normal(2), ints(-1)], {}, "cannot be negative"),
        ("DepthToSpace", [normal(1, 5, 1, 1)], {"blocksize": 2}, "multiple of 4"),
        ("ReverseSequence", [normal(2, 1), ints(3)], {}, "length 3"),
        ("TensorScatter", [normal(1, 4, 2), normal(1, 2, 2), ints(3)], {"opset": 24}, "do not fit"),
        ("Pack", [np.uint8([8])], {"bits": 3, "opset": 29}, "not below 8"),
    ],
)
def test_errors(op_type, inputs, attributes, words):
    for way in ["concrete", "symbolic"]:
        with pytest.raises(Exception, match=words):
            run(*one_node(op_type, *inputs, **attributes), way)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("channels", [1, 5])
def test_padding_divides_long_rows(mode, channels):
    x = normal(2, 70_001 // channels, channels)
    before, after = 60_000 // channels, 50_003 // channels
    want = np.pad(x, [(0, 1), (before, after), (0, 0)], mode)
    check(*one_node("Pad", x, ints(0, before, 0, 1, after, 0), mode=mode), [want], 0, 0)
