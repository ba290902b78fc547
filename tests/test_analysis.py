"""Analysis takes time in proportion to the model, and where it gives up the model still runs rightly.

The large sizes are ones at which work of a higher order would meet the cap on processor time many times over.
"""

import numpy as np
import onnxruntime
import pytest
from hard_graphs import DEEP, LONG, Graph, chain, classes_then_branch
from support import assert_same, ints, normal, session
from test_limits import capped

from sardonyx import models
from sardonyx.shapes import ShapesContext, forecast


def check_every_tool(model, feed):
    want = session(model, optimize=False, threads=1, engine=onnxruntime).run(None, feed)
    assert_same(session(model, threads=1).run(None, feed), want)
    assert_same(session(models.optimize(model), optimize=False, threads=1).run(None, feed), want)
    (shapes := ShapesContext()).infer_model(model)
    for output, value in zip(model.graph.output, want, strict=True):
        assert shapes[output.name].shape is None or len(shapes[output.name].shape) == value.ndim


@pytest.mark.parametrize("kind", LONG)
@capped
def test_long_and_wide_graphs(kind):
    check_every_tool(*LONG[kind](40))


@pytest.mark.parametrize("kind", DEEP)
@capped
def test_deep_graphs(kind):
    check_every_tool(*DEEP[kind](18))


@pytest.mark.parametrize("classes", [20, 91, 1200])
@capped
def test_what_follows_a_sum_over_classes_is_planned(classes):
    model, feed = classes_then_branch(classes)
    [x], loaded = feed.values(), session(model, threads=1)
    best = np.sort(x)[:, ::-1][:, :5]
    assert_same(loaded.run(None, feed), [-best[best > 0]])
    given = {"If_n": 1, "Concat_n": 1} if classes > 32 else {"If_n": 1}
    assert not forecast(loaded, {"v1_0": classes, "v1_1": 12} | given).uncounted


@capped
def test_a_chain_of_concats_is_merged_at_once():
    model, _ = chain(lambda g, x: g("Concat", x, "v1", axis=0))(3000)
    [node] = models.optimize(model).graph.node
    assert (node.op_type, list(node.input)) == ("Concat", ["v1"] * 3001)


@capped
def test_loops_that_nest_deeply_keep_their_ranks():
    model, _ = DEEP["Loops"](28)
    (shapes := ShapesContext()).infer_model(model)
    assert len(shapes[model.graph.output[0].name].shape) == 1


def test_an_unwieldy_size_becomes_a_symbol_with_its_formula_as_a_bound():
    g = Graph()
    joined = g("Concat", *(g.input(normal(1, 2)) for _ in range(300)), axis=0)
    model, feed = g.finish(y := g("Relu", g("Unsqueeze", joined, ints(1))))
    (shapes := ShapesContext()).infer_model(model)
    assert str(shapes[y]) == "float32[Concat_n, 1, v1_1]"
    loaded = session(model)
    assert_same(loaded.run(None, feed), [np.maximum(np.stack(list(feed.values())), 0)])
    sizes = {f"{name}_{axis}": size for name in feed for axis, size in enumerate([3, 2])}
    assert forecast(loaded, sizes).output_bytes >= 300 * 3 * 2 * 4
