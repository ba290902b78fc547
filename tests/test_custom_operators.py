"""Operators written in Python."""

import threading

import numpy as np
import pytest
from onnx import helper
from support import assert_same, make_model, normal, one_node, restated

import sardonyx
from sardonyx import Dim, Operator, TensorSpec, errors


def load(model, *operators):
    options = sardonyx.SessionOptions()
    options.context = sardonyx.Context(operators)
    return sardonyx.InferenceSession(model.SerializeToString(), options)


def same_type(inputs, _attributes):
    return inputs[:1]


def test_the_shape_rule_runs_once_on_formulas_and_the_kernel_serves_any_size():
    seen = []

    def infer(inputs, attributes):
        [length] = inputs[0].shape
        seen.append(attributes["times"] * length)
        return [TensorSpec(inputs[0].dtype, seen)]

    repeat = Operator(
        "acme", "Repeat", infer, lambda inputs, attributes: [inputs[0].repeat(attributes["times"])]
    )
    loaded = load(restated(*one_node("Repeat", normal(2), domain="acme", times=3), "symbolic")[0], repeat)
    for x in (normal(2), normal(7)):
        assert_same(loaded.run(None, {"x0": x}), [x.repeat(3)])
    assert seen == [Dim("3*x0_0")]


def test_a_size_may_depend_on_the_data():
    positive = Operator(
        "acme", "Positive", lambda *_: [TensorSpec("float32", [None])], lambda xs, _: [xs[0][xs[0] > 0]]
    )
    nodes = [
        helper.make_node("Positive", ["x"], ["kept"], domain="acme"),
        helper.make_node("Sqrt", ["kept"], ["y"]),
    ]
    loaded = load(make_model(nodes, {"x": normal(9)}, ["y"]), positive)
    for x in (normal(9), normal(9, seed=1), -abs(normal(9))):
        assert_same(loaded.run(None, {"x": x}), [np.sqrt(x[x > 0])])


def test_the_kernel_gets_copies_on_the_calling_thread_and_is_never_folded():
    threads = []

    def run(inputs, _attributes):
        threads.append(threading.get_ident())
        inputs[0] += 1
        return inputs

    loaded = load(
        one_node("Bump", normal(999), domain="acme", constant=[0])[0],
        Operator("acme", "Bump", same_type, run),
    )
    for _ in range(2):
        assert_same(loaded.run(None, {}), [normal(999) + 1])
    assert threads == [threading.get_ident()] * 2


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda *_: 1 // 0, "the kernel raised ZeroDivisionError"),
        (lambda *_: [], "the kernel gave 0 outputs, but the node has 1"),
        (lambda *_: [np.zeros(2)], "output 0 was inferred as float32 but is float64"),
        (lambda *_: [normal(3)], r"output 0 was inferred as \[2\] but is \[3\]"),
    ],
)
def test_a_faulty_kernel_is_an_error_at_its_node(run, message):
    model, feed = one_node("Faulty", normal(2), domain="acme")
    with pytest.raises(errors.RuntimeException, match=rf"node `y0` \(Faulty\): {message}"):
        load(model, Operator("acme", "Faulty", same_type, run)).run(None, feed)


def test_contexts_do_not_affect_each_other():
    model, feed = one_node("Neg", normal(2))
    replaced = load(model, Operator("", "Neg", same_type, lambda inputs, _: inputs))
    assert_same([replaced.run(None, feed), load(model).run(None, feed)], [[normal(2)], [-normal(2)]])


def test_dims_compute_in_canonical_form():
    n = Dim("n")
    assert (str(2 * n + 1 - n), 4 * n // 2 - 2 * n, Dim.min(n, n + 1)) == ("n + 1", 0, n)
    assert ((n + 1) // 2).evaluate({"n": 5}) == 3
