"""Operators that only change shapes, and the formulas that pass through them."""

import numpy as np
import pytest
from onnx.helper import make_node as node
from support import (
    assert_same,
    check,
    ints,
    make_model,
    normal,
    one_node,
    planned_operators,
    restated,
    run,
    session,
)


@pytest.mark.parametrize("constant", [(), (1,)])
@pytest.mark.parametrize(
    ("old", "new"),
    [((2, 3, 4), (0, -1)), ((2, 3, 4), (-1, 0, 2)), ((0, 3, 4), (0, 12)), ((0, 3, 4), (-1, 6)), ((1, 1), ())],
)
def test_reshape(old, new, constant):
    check(*one_node("Reshape", normal(*old), ints(*new), constant=constant))


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ((-1, -1), "at most one"),
        ((5, -1), "elements"),
        ((-2, 3), "not a size"),
        ((2, 3, 0), "copies an axis"),
    ],
)
@pytest.mark.parametrize("way", ["concrete", "symbolic", "folded"])
def test_reshape_refuses(new, message, way):
    with pytest.raises(Exception, match=message):
        run(*one_node("Reshape", normal(2, 3), ints(*new)), way)


def test_a_computed_size_of_zero_copies_and_minus_one_is_inferred():
    nodes = [
        node("Shape", ["other"], ["length"]),
        node("Sub", ["length", "one"], ["size"]),
        node("Concat", ["size", "three"], ["shape"], axis=0),
        node("Reshape", ["x", "shape"], ["y"]),
    ]
    x, weights = normal(4, 3), {"one": ints(1), "three": ints(3)}
    feed = {"x": x, "other": normal(5)}
    running = session(restated(make_model(nodes, feed, ["y"], weights), feed, "symbolic")[0])
    for length in [5, 1, 0, 5]:
        assert_same(running.run(None, {"x": x, "other": normal(length)}), [x])


def test_shape_arithmetic_leaves_the_plan():
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("ReduceProd", ["shape"], ["count"]),
        node("Cast", ["count"], ["narrow"], to=6),
        node("Cast", ["narrow"], ["wide"], to=7),
        node("Neg", ["wide"], ["negated"]),
        node("Div", ["negated", "four"], ["quarter"]),
        node("Less", ["quarter", "four"], ["is_less"]),
        node("Where", ["is_less", "four", "quarter"], ["chosen"]),
        node("Max", ["chosen", "wide", "four"], ["largest"]),
        node("Sub", ["largest", "quarter"], ["size"]),
        node("ConstantOfShape", ["size"], ["y"]),
    ]
    feed = {"x": normal(3, 5)}
    model = make_model(nodes, feed, ["y"], {"four": ints(4)})
    check(model, feed)
    assert planned_operators(restated(model, feed, "symbolic")[0]) == ["ConstantOfShape"]


@pytest.mark.parametrize(
    ("op_type", "opset", "attributes"),
    [
        ("Squeeze", 11, {}),
        ("Squeeze", 21, {}),
        ("Squeeze", 11, {"axes": [-1, 0]}),
        ("Unsqueeze", 11, {"axes": [-1, 1]}),
        ("Flatten", 9, {"axis": 3}),
        ("Dropout", 7, {}),
    ],
)
def test_attribute_forms(op_type, opset, attributes):
    check(*one_node(op_type, normal(1, 3, 1), opset=opset, **attributes))


def test_training_dropout_scales_what_it_keeps():
    x = normal(100, 100)
    y, mask = run(*one_node("Dropout", x, np.float32(0.25), True, outputs=2, seed=3))
    assert abs(mask.mean() - 0.75) < 0.02
    assert_same(y, np.where(mask, x / np.float32(0.75), np.float32(0)))
