"""Models and inputs that bend the rules, which ONNX Runtime accepts and so Sardonyx does too."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, parser
from onnxruntime.capi._pybind_state import get_all_operator_schema
from support import assert_same, check, make_model, ml, normal, one_node, run, session, warnings_of

import sardonyx
from sardonyx.checker import check_model


def parse(text):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}')


def check_feeds(model, feeds):
    """One session gives what ONNX Runtime does for each feed in turn."""
    theirs = session(model, optimize=False, engine=onnxruntime)
    for ours in [session(model), session(model, optimize=False)]:
        for feed in feeds:
            assert_same(ours.run(None, feed), theirs.run(None, feed))


def test_a_declared_scalar_takes_any_shape():
    model = parse("g (float[n, 3] x, float s) => (float[] y) { y = Mul(x, s) }")
    shapes = [(), (1,), (3,), (2, 1), (4, 1, 1), (), (0, 1, 3)]
    check_feeds(model, [{"x": normal(2, 3), "s": np.asarray(normal(*shape))} for shape in shapes])
    with pytest.raises(sardonyx.errors.InvalidArgument, match="broadcast"):
        run(model, {"x": normal(2, 3), "s": normal(2)})


def test_a_scalar_that_gives_a_size_may_be_a_vector_of_one():
    model = parse("""g (int64 n, int64 step) => (int64[] y) <int64 zero = {0}, int64 step = {1}> {
        y = Range(zero, n, step) }""")
    three, two = np.array(3), np.array([2])
    check_feeds(model, [{"n": three}, {"n": three[None]}, {"n": three, "step": two}])


def test_none_is_the_same_as_leaving_a_name_out():
    model = parse("g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }")
    check_feeds(model, [{"x": normal(2), "w": None, "unknown": None}])
    with pytest.raises(sardonyx.errors.InvalidArgument, match="`x` is missing"):
        run(model, {"x": None})


def test_any_object_in_a_column_of_strings_is_taken_as_its_text():
    model = parse("g (string[n] x) => (string[n] y) { y = Identity(x) }")
    column = ["a", None, float("nan"), 3, 2.5, True, np.float32(0.1)]
    check_feeds(model, [{"x": np.array(column, object)}, {"x": column[:2]}, {"x": [1, 2]}])
    with pytest.raises(sardonyx.errors.InvalidArgument, match="expected string"):
        run(model, {"x": normal(2)})


@pytest.mark.parametrize(
    ("case", "kept"),
    [
        (one_node("Gelu", normal(3), domain="com.microsoft"), ""),
        (ml("LabelEncoder", np.array([1, 2]), keys_int64s=[1], values_int64s=[7]), ""),
        (one_node("Softmax", normal(2, 3, 4)), "ai.onnx.ml"),
    ],
)
def test_a_domain_that_is_not_imported_has_its_newest_meaning(case, kept):
    model, feed = case
    del model.opset_import[:]
    model.opset_import.append(helper.make_opsetid(kept, 1 if kept else 21))
    check(model, feed)
    with pytest.raises(sardonyx.checker.ValidationError, match="imports no opset for"):
        check_model(model, full_check=True)


JOINED = "g (float[a, b] x, float[c, d] y) => (float[] z) { z = Concat <axis = 0> (x, y, x) }"


def test_an_empty_input_of_a_concat_may_have_other_sizes():
    shapes = [((2, 4), (0, 1)), ((0, 1), (2, 4)), ((1, 3), (2, 3)), ((0, 3), (2, 3)), ((0, 2), (0, 5))]
    check_feeds(parse(JOINED), [{"x": normal(*x), "y": normal(*y)} for x, y in shapes])
    for y in [normal(1, 3), normal(1, 0)]:
        with pytest.raises(sardonyx.errors.InvalidArgument, match="must agree on axis 1"):
            run(parse(JOINED), {"x": normal(2, 4), "y": y})


@pytest.mark.parametrize("order", ["rows, found", "found, rows", "found, found, rows"])
def test_the_data_may_decide_that_an_input_of_a_concat_is_empty(order):
    model = parse(f"""g (float[?, ?] rows, float[?, ?] all, bool[?] keep) => (float[] z) {{
        positions = NonZero(keep)
        width = Shape <start = 1> (positions)
        shape = Concat <axis = 0> (width, width)
        found = Expand(all, shape)
        z = Concat <axis = 0> ({order}) }}""")
    feed = {"rows": normal(3, 2), "all": normal(1, 1)}
    check_feeds(model, [feed | {"keep": np.array([keep] * 2)} for keep in (False, True)])
    with pytest.raises(sardonyx.SardonyxError, match="must agree on axis 1"):
        run(model, feed | {"keep": np.array([True])})


def test_a_concat_of_many_inputs_that_may_be_empty():
    parts = [f"p{i} = NonZero(k{i}) s{i} = Shape <start = 1> (p{i})" for i in range(8)]
    parts += [f"t{i} = Concat <axis = 0> (s{i}, s{i}) f{i} = Expand(one, t{i})" for i in range(8)]
    inputs, found = (", ".join(f"{prefix}{i}" for i in range(8)) for prefix in ("bool[2] k", "f"))
    model = parse(f"""g ({inputs}) => (float[] z) <float one = {{1}}> {{
        {" ".join(parts)} j = Concat <axis = 0> ({found}) z = Neg(j) }}""")
    check_feeds(
        model, [{f"k{i}": np.array([i in kept] * 2) for i in range(8)} for kept in [(), (2, 6), (7,)]]
    )


def test_a_concat_still_teaches_that_sizes_are_equal():
    model = parse("""g (float[a, b] x, float[c, d] y) => (float[] z, float[] w) {
        z = Concat <axis = 0> (x, y) w = Neg(y) }""")
    outputs = sardonyx.shape_inference.infer_shapes(model).graph.output
    [joined, other] = [own.type.tensor_type.shape.dim[1].dim_param for own in outputs]
    assert joined == other == "b"


def test_an_unknown_attribute_warns_once_for_each_operator():
    branch = "t () => (float[2] u) { u = Elu <alpah = 0.5> (x) }"
    model = parse(f"""g (float[2] x, bool c) => (float[2] y) {{
        a = LeakyRelu <alpah = 0.5, __note = 1> (x)
        b = LeakyRelu <alpah = 0.5, alpha = 0.1> (a)
        d = com.microsoft.QuickGelu <beta = 1.0> (b)
        e = If(c) <then_branch = {branch}, else_branch = {branch}>
        y = Add(d, e) }}""")
    found = [(own.severity, own.node, own.message.split()[-1]) for own in warnings_of(model)]
    assert found == [("warning", "a", "`alpah`"), ("warning", "d", "`beta`"), ("warning", "u", "`alpah`")]


def test_no_attribute_that_a_schema_has_at_any_opset_warns():
    built_in = {(domain, name) for domain, name, _, _ in sardonyx.Context()._context.operators()}
    names = {key: {"surplus"} for key in built_in if key[0] != "sardonyx"}
    for schema in [*get_all_operator_schema(), *onnx.defs.get_all_schemas_with_history()]:
        names.get((schema.domain, schema.name), set()).update(schema.attributes)
    # No output needs these nodes, so only their attributes' names are looked at.
    nodes = [
        helper.make_node(name, [], [f"{domain}.{name}"], domain=domain, **dict.fromkeys(own, 1))
        for (domain, name), own in names.items()
    ]
    found = warnings_of(make_model(nodes, {"x": normal(1)}, ["x"]))
    assert {own.message for own in found} == {"the operator has no attribute `surplus`"}
    assert len(found) == len(nodes)
