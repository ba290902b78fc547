"""Operators that read and write at given positions."""

import numpy as np
import pytest
from onnx import helper
from support import check, ints, make_model, normal, one_node, restated, run, session

WORDS = np.array([["a", "b", "c"], ["d", "", "f"]], object)


def indices(size, *shape, dtype=np.int64):
    return np.random.default_rng(0).integers(-size, size, shape).astype(dtype)


CASES = [
    ("Gather", [normal(50, 96), indices(50, 3, 400, dtype=np.int32)], {}),
    ("Gather", [normal(300, 5, 7), indices(7, 2, 33)], {"axis": -1}),
    ("Gather", [normal(3, 1, 2), np.int64(-1)], {"axis": 1}),
    ("Gather", [normal(3, 2), ints()], {}),
    ("Gather", [WORDS, ints(2, 0)], {"axis": 1}),
    ("GatherElements", [normal(4, 5, 600), indices(5, 3, 9, 599)], {"axis": 1}),
    ("GatherElements", [normal(40, 5), indices(5, 39, 700)], {"axis": 1}),
    ("GatherND", [normal(3, 4, 4, 2), indices(4, 3, 200, 2)], {"batch_dims": 1}),
    ("GatherND", [WORDS, ints(1, -1)], {}),
    ("Scatter", [normal(3, 3), ints(1, 0, 2)[None], normal(1, 3)], {"opset": 9}),
    ("ScatterND", [WORDS, ints(-1)[None], WORDS[:1]], {}),
    ("ScatterND", [normal(3, 2), ints().reshape(0, 1), normal(0, 2)], {}),
    *[
        (
            "ScatterElements",
            [indices(9, 4, 6), indices(4, 70, 5), indices(3, 70, 5)],
            {"reduction": reduction},
        )
        for reduction in ["add", "mul", "max", "min"]
    ],
    ("NonZero", [np.float32([[0, -0.0, np.nan], [1, 0, 2]])], {}),
    ("NonZero", [normal(2, 0)], {}),
    ("Compress", [normal(2, 4, 3), np.array([True, False, True])], {"axis": 1}),
    ("Compress", [WORDS, np.zeros(4, bool)], {}),
]


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), CASES)
def test_agrees_with_onnxruntime(op_type, inputs, attributes):
    check(*one_node(op_type, *inputs, **attributes))


@pytest.mark.parametrize(
    ("reduction", "data", "updates", "want"),
    [
        ("max", np.float32([1]), np.float32([np.nan, 2]), np.float32([np.nan])),
        ("add", np.float16([1]), np.float16([2, 4]), np.float16([7])),
        ("mul", np.complex64([1j]), np.complex64([1j, 2]), np.complex64([-2])),
        ("mean", ints(-1), ints(0, 0), ints(-1)),
        ("mean", np.uint64([2**64 - 1]), np.uint64([2**64 - 1] * 2), np.uint64([2**64 - 1])),
        ("mean", np.float64([1e308]), np.float64([1e308] * 2), np.float64([1e308])),
    ],
)
def test_reductions(reduction, data, updates, want):
    check(*one_node("ScatterND", data, ints(0, -1)[:, None], updates, reduction=reduction, opset=29), [want])


@pytest.mark.parametrize("index", [3, -4, 2**63 - 1, -(2**63)])
def test_indices_are_checked(index):
    for op_type, rest in [
        ("Gather", []),
        ("GatherElements", []),
        ("GatherND", []),
        ("ScatterElements", [normal(1)]),
    ]:
        with pytest.raises(Exception, match="out of range"):
            run(*one_node(op_type, normal(3), ints(index), *rest))


def test_a_table_of_positions_limits_the_length():
    nodes = [
        helper.make_node("Shape", ["x"], ["shape"]),
        helper.make_node("Squeeze", ["shape"], ["length"]),
        helper.make_node("Range", ["zero", "length", "one"], ["positions"]),
        helper.make_node("Gather", ["table", "positions"], ["y"]),
    ]
    weights = {"zero": np.int64(0), "one": np.int64(1), "table": normal(512, 2)}
    runner = session(
        restated(make_model(nodes, {"x": normal(1)}, ["y"], weights), {"x": None}, "symbolic")[0]
    )
    assert [len(runner.run(None, {"x": normal(length)})[0]) for length in [0, 512]] == [0, 512]
    with pytest.raises(Exception, match="x_0 <= 512"):
        runner.run(None, {"x": normal(513)})
