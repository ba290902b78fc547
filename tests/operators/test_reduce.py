"""Reductions, searches and running totals."""

import numpy as np
import pytest
from support import check, ints, normal, one_node

REDUCTIONS = ["Sum", "Mean", "SumSquare", "Prod", "Min", "Max", "L1", "L2", "LogSum", "LogSumExp"]


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("axes", [(-1,), (1, 2), (0, 2, 4), (0, 1, 3), ()])
def test_reductions(name, axes):
    x = 1 + normal(3, 5, 1, 7, 67) / 100
    check(*one_node(f"Reduce{name}", x, ints(*axes), keepdims=0, constant=[1]), rtol=1e-3)
    check(*one_node(f"Reduce{name}", x.astype(np.float64), ints(*axes)))
    check(*one_node(f"Reduce{name}", x, opset=11, **({"axes": axes} if axes else {})), rtol=1e-3)


@pytest.mark.parametrize("name", ["Sum", "Mean", "SumSquare", "Prod", "Min", "Max", "L1", "L2"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_reductions(name, dtype):
    check(*one_node(f"Reduce{name}", (normal(2, 3, 2) * 9).astype(dtype), ints(0, 2)))


def test_reduction_edges():
    check(*one_node("ReduceMean", np.full(4, 2**30, np.int32)), [np.array([2**30], np.int32)])
    check(*one_node("ReduceMax", np.array([1, np.nan, 2])), [np.array([np.nan])])
    check(*one_node("ReduceSum", normal(2, 3, 0), ints(0, 2)), [np.zeros((1, 3, 1), np.float32)])
    x = np.array([[-np.inf, -np.inf], [np.inf, 0], [1000, 1000]])
    check(*one_node("ReduceLogSumExp", x, ints(1), keepdims=0), [np.logaddexp(*x.T)])


@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("last", [0, 1])
def test_positions_of_ties(op_type, axis, last):
    check(*one_node(op_type, normal(3, 70, 403).round(), axis=axis, select_last_index=last))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("op_type", "find"), [("ArgMax", np.argmax), ("ArgMin", np.argmin)])
def test_nan_is_the_extreme_wherever_it_stands(op_type, find, axis):
    x = np.where(normal(70, 90, seed=1) > 2, np.nan, normal(70, 90))
    check(*one_node(op_type, x, axis=axis, keepdims=0), want=[find(x, axis)])
    from_end = x.shape[axis] - 1 - find(np.flip(x, axis), axis)
    check(*one_node(op_type, x, axis=axis, keepdims=0, select_last_index=1), want=[from_end])


@pytest.mark.parametrize("count", [2, 30])
@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("threshold", [-2, 2.5])
def test_top_k_counts_nan_as_the_largest(count, largest, threshold):
    x = np.where(normal(5, 300, seed=1) > threshold, np.nan, normal(5, 300))
    keys = np.where(np.isnan(x), np.inf, x)
    order = np.argsort(-keys if largest else keys, kind="stable")[:, :count]
    check(
        *one_node("TopK", x, ints(count), outputs=2, largest=largest),
        want=[np.take_along_axis(x, order, 1), order],
    )


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize(("axis", "count"), [(-1, 1), (-1, 7), (-1, 50), (-1, 500), (1, 3), (0, 0)])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k(dtype, axis, count, largest):
    x = (normal(3, 40, 500) * 20).round().astype(dtype)
    check(*one_node("TopK", x, ints(count), outputs=2, axis=axis, largest=largest))


@pytest.mark.parametrize("attributes", [{}, {"axis": 1}, {"axis": -2, "sorted": 0}, {"sorted": 0}])
def test_unique(attributes):
    x = (normal(2, 30, 2) > 0).astype(np.int64) - 1
    check(*one_node("Unique", x, outputs=4, **attributes))


def test_unique_strings():
    check(*one_node("Unique", np.array(["b", "a", "b", ""], object), outputs=4))


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_cumulative_sum(exclusive, reverse):
    check(*one_node("CumSum", normal(40, 31, 33), np.int32(1), exclusive=exclusive, reverse=reverse))


@pytest.mark.parametrize(
    ("name", "function"),
    [("Mean", np.mean), ("Max", np.max), ("SumSquare", lambda x, axis: (x * x).sum(axis))],
)
@pytest.mark.parametrize("channels", [1, 24])
def test_a_long_axis_is_reduced_in_parts(name, function, channels):
    x = normal(2, 140_003 // channels, channels)
    want = function(x.astype(np.float64), 1).astype(np.float32)
    check(*one_node(f"Reduce{name}", x, ints(1), keepdims=0, constant=[1]), [want], 1e-5, 1e-7)
