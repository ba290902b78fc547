"""Converting, merging and editing models."""

import copy

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import parser
from signatures import TABLE, published_signatures
from support import assert_same, build, normal, session
from test_cli import DIGITS, command

import sardonyx
from sardonyx.errors import SardonyxError


def test_the_table_of_signatures_is_that_of_onnx():
    assert TABLE.read_text() == published_signatures()


def graph(opset, body, constants="", inputs="float[2, 4, 6, 6] x"):
    constants = f"<{constants}>" if constants else ""
    text = (
        f'<ir_version: 10, opset_import: ["" : {opset}]> g ({inputs}) => (float y) {constants} {{ {body} }}'
    )
    model = parser.parse_model(text)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return onnx.shape_inference.infer_shapes(model)


def assert_equivalent(model, converted, feed):
    onnx.checker.check_model(converted, full_check=True)
    assert_same(session(converted, engine=onnxruntime).run(None, feed), session(model).run(None, feed))


SIX, FOUR = "float[6] s = {1, 2, 3, 4, 5, 6}", "float[4] s = {1, 2, 3, 4}"


# The model's opset, and the oldest that has an equivalent.
@pytest.mark.parametrize(
    ("opset", "oldest", "body", "constants"),
    [
        (6, 7, "y = Add<broadcast = 1, axis = 1>(x, s)", FOUR),
        (7, 7, "d, mask = Dropout<ratio = 0.3>(x)  y = Softmax(d)", ""),
        (7, 7, 'y = Upsample<scales = [1.0, 1.0, 1.5, 2.0], mode = "nearest">(x)', ""),
        (9, 7, "c = Clip<min = -0.5>(x)  p = Pad<pads = [0, 0, 1, 2, 0, 0, 0, 1], value = 2.0>(c)  y = Slice<starts = [1], ends = [-1], axes = [3]>(p)", ""),
        (9, 7, "y, i = TopK<k = 2, axis = 2>(x)", ""),
        (10, 10, "y = Resize(x, s)", "float[4] s = {1, 1, 0.7, 1.6}"),
        (11, 7, "u = Unsqueeze<axes = [-1]>(x)  r = ReduceSum<axes = [-2]>(u)  y = Squeeze<axes = [-1, -2]>(r)", ""),
        (11, 7, "a, b = Split<axis = -1>(x)  y = Concat<axis = -3>(b, a)", ""),
        (13, 7, "y = LogSoftmax<axis = 1>(x)", ""),
        (13, 11, 'y = Resize<mode = "linear">(x, , , s)', "int64[4] s = {2, 4, 9, 5}"),
        (14, 11, "h = HardSwish(x)  y = Trilu<upper = 0>(h, k)", "int64 k = {1}"),
        (15, 9, "s = Shape<start = -2>(x)  c = CastLike(s, x)  y = Celu<alpha = 2.0>(c)", ""),
        (17, 7, "y = LayerNormalization(x, s, s)", SIX),
        (18, 7, "a, b, c, d = Split<axis = 1, num_outputs = 4>(x)  m = Mish(d)  y = ReduceMax(m, axes)", "int64[1] axes = {2}"),
        (18, 7, "y = Pad(x, pads, , axes)", "int64[2] pads = {1, 2}, int64[1] axes = {-2}"),
        (20, 9, 'g = Gelu(x)  y = Gelu<approximate = "tanh">(g)', ""),
        (21, 7, "y = GroupNormalization<num_groups = 2>(x, s, s)", FOUR),
        (29, 7, "y = Gemm<transA = 1, transB = 1, alpha = 2.0>(x, w, s)", f"{SIX}, float[6, 6] w = {{{str(list(range(36)))[1:-1]}}}"),
        (23, 7, "y = RMSNormalization<axis = -2>(x, s)", SIX),
        (23, 11, "k, v = Split<axis = 1, num_outputs = 2>(x)  y = Attention<is_causal = 1, softcap = 3.0>(x, k, v)", ""),
        (23, 11, "c = ReduceMax<keepdims = 0>(x, one)  h, i, j = Split<axis = 2, num_outputs = 3>(c)  y = RotaryEmbedding<interleaved = 1, rotary_embedding_dim = 4>(x, h, i)", "int64[1] one = {1}"),
    ],
)  # fmt: skip
def test_opsets_up_and_down(opset, oldest, body, constants):
    model = graph(opset, body, constants)
    for target in {oldest, 12, 21}:
        converted = sardonyx.convert(model, target)
        assert converted.opset_import[0].version == target
        assert_equivalent(model, converted, {"x": normal(2, 4, 6, 6)})


def test_subgraphs_and_functions_are_converted():
    model = parser.parse_model("""<ir_version: 8, opset_import: ["" : 11, "own" : 1]>
        g (float[2, 3] x, bool c) => (float[2, 1] y) {
            y = If(c) <then_branch = a () => (float[2, 1] p) { p = ReduceMean<axes = [1]>(x) },
                       else_branch = b () => (float[2, 1] q) { q = own.Total(x) }> }
        <domain: "own", opset_import: ["" : 11]> Total (a) => (b) { b = ReduceSum<axes = [1]>(a) }""")
    for flag in (True, False):
        assert_equivalent(model, sardonyx.convert(model, 21), {"x": normal(2, 3), "c": np.array(flag)})


@pytest.mark.parametrize(
    ("opset", "target", "body", "cause"),
    [
        (20, 15, "g = Transpose<perm = [0, 2, 3, 1]>(x)  h, i = Split<axis = 3, num_outputs = 2>(g)  y = GridSample(x, h)", "GridSample came with opset 16"),
        (19, 18, "y = AveragePool<kernel_shape = [2, 2], dilations = [2, 2]>(x)", "attribute `dilations`"),
        (14, 13, "b = Cast<to = 2>(x)  s = Add(b, b)  y = Cast<to = 1>(s)", "Add cannot have uint8"),
        (13, 10, "m = ReduceMean<keepdims = 0>(x)  y = Clip(x, m)", "value of input 1 must be known"),
        (29, 21, "n = Size(x)  y = HammingWindow(n)", "no coefficients but"),
        (13, 99, "y = Neg(x)", "must be from 7 to"),
    ],
)  # fmt: skip
def test_a_refusal_names_its_cause(opset, target, body, cause):
    with pytest.raises(SardonyxError, match=cause):
        sardonyx.convert(graph(opset, body), target)


def test_a_dimension_becomes_dynamic_through_reshapes():
    body = "h = Reshape(x, heads)  r = Reshape(h, rows)  s = Softmax(r)  y = Reshape(s, flat)"
    constants = "int64[4] heads = {1, 5, 2, 3}, int64[2] rows = {10, 3}, int64[2] flat = {1, -1}"
    model = graph(17, body, constants, "float[1, 5, 6] x")
    opened, x = sardonyx.convert(model, dynamic={"x": {0: "batch"}}), normal(3, 5, 6)
    assert opened.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    want = np.concatenate([session(model).run(None, {"x": row[None]})[0] for row in x])
    assert_same(session(opened, engine=onnxruntime).run(None, {"x": x}), [want])
    body = "t = Transpose<perm = [1, 0, 2]>(x)  r = Reshape(t, rows)  b = Reshape(r, back)  y = Transpose<perm = [1, 0, 2]>(b)"
    tokens_first = graph(17, body, "int64[2] rows = {5, 6}, int64[3] back = {5, 1, 6}", "float[1, 5, 6] x")
    assert_same(session(sardonyx.convert(tokens_first, dynamic={"x": {0: "batch"}})).run(None, {"x": x}), [x])
    with pytest.raises(SardonyxError, match="width cannot be dynamic"):
        sardonyx.convert(graph(17, "y = Add(x, s)", SIX), dynamic={"x": {3: "width"}})


def test_the_command_fixes_renames_and_moves_weights(tmp_path):
    out, back = tmp_path / "out.onnx", tmp_path / "back.onnx"
    changes = ["-d", "batch=2", "--rename", "image=x", "--opset", 13, "--weights", "outside"]
    printed = command("convert", DIGITS / "digits.onnx", "-o", out, *changes).stdout
    assert "x: float32[2, 1, 8, 8]" in printed and "probabilities: float32[2, 10]" in printed
    command("convert", out, "-o", back, "--weights", "inside")
    (tmp_path / "out.onnx.data").unlink()
    assert "0.0000" in command("compare", back, DIGITS / "digits.onnx", "--max-error", 1e-6).stdout
    with pytest.raises(SardonyxError, match="already"):
        sardonyx.convert(back, rename={"x": "probabilities"})


def test_models_with_the_same_names_and_other_opsets_merge():
    first = build(
        "(float[n, 4] x) => (float[n, 4] y) { h = MatMul(x, W)  y = Clip<max = 0.1>(h) }", 9, W=(4, 4)
    )
    second = build(
        "(float[m, 4] h, float[4] x2) => (float[m, 4] y) { x = Add(h, x2)  y = MatMul(x, W) }", W=normal(4, 4)
    )
    merged, feed = sardonyx.merge(first, second, {"y": "h"}), {"x": normal(3, 4), "x2": normal(4)}
    onnx.checker.check_model(merged, full_check=True)
    [middle] = session(first).run(None, {"x": feed["x"]})
    want = session(second).run(None, {"h": middle, "x2": feed["x2"]})
    assert_same(session(merged, engine=onnxruntime).run(["y"], feed), want)
    twice = session(first).run(None, {"x": middle})
    assert_same(session(sardonyx.merge(first, first)).run(["y"], {"x": feed["x"]}), twice)
    for connections, cause in [
        ({}, "say which"),
        ({"y": "x2"}, "second takes x2"),
        ({"z": "h"}, "no output `z`"),
    ]:
        with pytest.raises(SardonyxError, match=cause):
            sardonyx.merge(first, second, connections)


def test_a_model_is_changed_in_place():
    model = sardonyx.load(DIGITS / "digits.onnx")
    metadata = model.metadata
    model.metadata["a"] = "1"
    metadata.update(b="2", c="3")
    del model.metadata["c"]
    copy.copy(model.metadata)["d"] = "4"
    model.opsets[""] += 1
    model.ir_version = 9
    [image] = model.inputs
    assert (image.name, image.dtype, image.shape) == ("image", np.float32, ("batch", 1, 8, 8))
    image.name, image.shape, model.outputs[0].dtype = "x", [None, 1, "h", 8], np.float64
    saved = onnx.load_from_string(model.SerializeToString())
    assert {own.key: own.value for own in saved.metadata_props} == model.metadata == {"a": "1", "b": "2"}
    assert (saved.ir_version, saved.opset_import[0].version, saved.graph.node[0].input[0]) == (9, 18, "x")
    assert [own.type for own in (*model.inputs, *model.outputs)] == [
        "float32[?, 1, h, 8]",
        "float64[batch, 10]",
    ]
    with pytest.raises(TypeError):
        model.metadata["a"] = 1


def test_optimizing_stores_no_weight_twice():
    text = "(int64[n] x) => (float[n, 200] y) { e = Gather(E, x)  t = Transpose(E)  i = Identity(e)  y = MatMul(i, t) }"
    model = build(text, E=(200, 64))
    assert sardonyx.optimize(model).ByteSize() < model.ByteSize()
