"""A context's rewrites and handlers, written in Python."""

import numpy as np
import onnx
import pytest
from onnx import parser
from support import assert_same

import sardonyx
from sardonyx import Context, Node, Operator, Rewrite, SardonyxError

X = np.float32([-1, 3])


def parse(graph):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}')


MODEL = parse("g (float[n] x) => (float[n] y) <float k = {2}> { r = Relu(x) y = Pow(r, k) }")


def session(context, model=MODEL):
    options = sardonyx.SessionOptions()
    options.context = context
    return sardonyx.InferenceSession(model, options)


def fuse(root, graph):
    relu, exponent = graph.producer(root.inputs[0]), graph.constant(root.inputs[1])
    if relu is None or relu.op_type != "Relu" or exponent != 2:
        return None
    assert graph.users(relu.outputs[0]) == [root]
    assert graph.spec(relu.inputs[0]).dtype == np.float32
    return [Node("SquaredRelu", relu.inputs, root.outputs, domain="acme")]


def acme(apply=fuse, **options):
    operator = Operator(
        "acme", "SquaredRelu", lambda inputs, _: inputs, lambda x, _: [np.maximum(x[0], 0) ** 2]
    )
    return Context([operator], rewrites=[Rewrite("acme", "squaring", "Pow", apply)], **options)


def test_a_rewrite_applies_in_sessions_and_in_optimize():
    fused = session(acme())
    assert fused._session.planned_operators() == ["acme.SquaredRelu"]
    assert_same(fused.run(None, {"x": X}), [np.float32([0, 9])])
    smaller = sardonyx.optimize(MODEL, context=acme())
    onnx.checker.check_model(smaller)
    assert [node.op_type for node in smaller.graph.node] == ["SquaredRelu"]
    assert [(own.domain, own.version) for own in smaller.opset_import] == [("", 21), ("acme", 1)]
    assert sardonyx.optimize(MODEL, context=acme(lambda *_: None)).opset_import == MODEL.opset_import


def test_a_rewrite_may_emit_several_nodes_under_any_names():
    def expand(root, _):
        return [Node("Abs", root.inputs[:1], ["x"]), Node("Mul", ["x", "x"], root.outputs)]

    smaller = sardonyx.optimize(MODEL, context=acme(expand))
    assert [node.op_type for node in smaller.graph.node] == ["Relu", "Abs", "Mul"]
    assert_same(session(None, smaller).run(None, {"x": X}), [np.float32([0, 9])])


def test_a_rewrite_that_changes_a_shape_is_declined_with_a_remark():
    context = acme(lambda root, _: [Node("ReduceSum", root.inputs[:1], root.outputs)], attach_node_text=True)
    seen = []
    with context.diagnostics(seen.append):
        assert sardonyx.optimize(MODEL, context=context).graph.node == MODEL.graph.node
    assert (seen[0].severity, seen[0].node, seen[0].notes) == ("remark", "y", ["the node is y = Pow(r, k)"])
    assert seen[0].message.startswith("squaring was declined: `y` would change")


def test_diagnostic_handlers_are_scoped_and_may_pass_a_message_on(capfd):
    model = parse("g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    context, outer = Context(), []
    with context.diagnostics(outer.append), context.diagnostics(lambda _: False):
        session(context, model).run(None, {"a": X, "b": X[:1]})
    warnings = [own.message for own in outer if own.severity == "warning"]
    assert (warnings, capfd.readouterr().err) == (["n is 2 in input `a` but 1 in input `b`"], "")
    session(context, model).run(None, {"a": X, "b": X[:1]})
    assert warnings[0] in capfd.readouterr().err


def test_an_action_handler_observes_inspects_and_skips():
    seen = []

    def handler(action):
        if action.kind != "rewrite":
            seen.append((action.kind, action.name, [x.tolist() for x in action.perform_and_inspect()]))

    session(acme(action_handler=handler)).run(None, {"x": X})
    assert seen[0] == ("pass", "custom rewrites", [])
    assert seen[-2:] == [("execution", "Relu", [[0, 3]]), ("execution", "Pow", [[0, 9]])]


def test_what_a_callback_is_lent_expires_when_it_returns():
    graphs, actions = [], []
    session(acme(lambda _, graph: graphs.append(graph)))
    with pytest.raises(SardonyxError, match="only during the call"):
        graphs[0].producer("r")
    session(Context(action_handler=actions.append))
    with pytest.raises(SardonyxError, match="only during the call"):
        actions[0].perform()


def test_a_callback_that_raises_fails_the_work():
    def handler(action):
        return action.perform() if action.kind == "pass" else 1 / 0

    for context in [acme(lambda *_: 1 / 0), acme(action_handler=handler)]:
        with pytest.raises(SardonyxError, match="raised ZeroDivisionError"):
            session(context)


def test_operators_are_listed_by_domain_and_opset():
    assert acme().operators("acme") == ["SquaredRelu"]
    assert ["Gelu" in Context().operators("ai.onnx", opset) for opset in (19, 20)] == [False, True]
