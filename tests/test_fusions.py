"""Each fusion fires on the forms that exporters write, leaves their near misses alone, and keeps the answer."""

import numpy as np
import onnx
import onnx.reference
import pytest
from support import check, normal, planned_operators, session


def model_of(body, weights=None, opset=20, **inputs):
    """A model from ONNX's text syntax. A name that starts with `y` is an output; batch axes are symbolic."""
    parsed = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g () => () {{ {body} }}')
    graph = parsed.graph
    for name, x in inputs.items():
        shape = [size if axis or size == 1 else "batch" for axis, size in enumerate(x.shape)]
        graph.input.append(
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), shape)
        )
    graph.output.extend(
        onnx.ValueInfoProto(name=o) for node in graph.node for o in node.output if o.startswith("y")
    )
    read = {name for node in graph.node for name in node.input}
    for name, x in (CONSTANTS | (weights or {})).items():
        if name in read:
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(x), name))
    return parsed, inputs


def planned(model, feed, **tolerances):
    check(model, feed, **tolerances)
    return [name.removeprefix("sardonyx.") for name in planned_operators(model)]


NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "root2": 2**0.5, "eps": 1e-5, "cubic": 0.044715, "tanh_scale": (2 / np.pi) ** 0.5, "minus_inf": -np.inf, "lowest": np.finfo(np.float32).min, "low": -3}  # fmt: skip
LISTS = {
    "i0": [0],
    "i1": [1],
    "i2": [2],
    "i4": [4],
    "last": [-1],
    "end": [2**63 - 1],
    "first": 0,
    "final": -1,
}
CONSTANTS = {name: np.float32(x) for name, x in NUMBERS.items()} | {
    name: np.array(x) for name, x in LISTS.items()
}
DENSE = {"W": normal(8, 8), "V": normal(8, 8, seed=1), "bias": normal(8), "gain": normal(8, seed=1)}
ERF = "d = Div(x, root2) e = Erf(d) g = Add(e, one)"
CENTRED = "m = ReduceMean(x, last) c = Sub(x, m)"
DEVIATION = "s = Pow(c, two) v = ReduceMean(s, last) ve = Add(v, eps) sd = Sqrt(ve)"


@pytest.mark.parametrize(
    ("body", "operators"),
    [
        (f"{ERF} p = Mul(x, g) y = Mul(p, half)", ["Gelu"]),
        (f"{ERF} p = Mul(half, x) y = Mul(g, p)", ["Gelu"]),
        (f"{ERF} p = Mul(g, half) y = Mul(x, p)", ["Gelu"]),
        ("d = Div(x, two) e = Erf(d) g = Add(e, one) y = Mul(x, g)", ["Chain"]),
        ("c = Pow(x, three) k = Mul(c, cubic) s = Add(x, k) u = Mul(s, tanh_scale) t = Tanh(u) g = Add(t, one) h = Mul(x, half) y = Mul(h, g)", ["Gelu"]),
        ("s = Sigmoid(x) y = Mul(s, x)", ["Swish"]),
        ("s = Add(x, three) c = Clip(s, zero, six) p = Mul(x, c) y = Div(p, six)", ["HardSwish"]),
        (f"{CENTRED} {DEVIATION} n = Div(c, sd) g = Mul(n, gain) y = Add(g, bias)", ["Norm"]),
        (f"c = Identity(x) {DEVIATION} r = Reciprocal(sd) n = Mul(x, r) y = Mul(gain, n)", ["Norm"]),
        (f"m = ReduceMean(x, i1) c = Sub(x, m) {DEVIATION} y = Div(c, sd)", ["ReduceMean", "Sub", "Norm"]),
        (f"{CENTRED} {DEVIATION} n = Div(c, sd) g = Add(n, bias) y = Mul(g, gain)", ["Norm", "Mul"]),
        (f"{CENTRED} s = Mul(c, c) v = ReduceMean(s, last) ve = Add(v, eps) sd = Sqrt(ve) r = Reciprocal(sd) f = Mul(r, gain) a = Mul(x, f) mf = Mul(m, f) o = Sub(bias, mf) y = Add(a, o)", ["Norm"]),
        ("a = Mul(x, gain) s = Sin(a) p = Pow(s, two) d = Div(p, gain) y = Add(x, d)", ["Chain"]),
        ("a = Abs(x) t = Tanh(a) s = Sigmoid(a) y = Sub(t, s)", ["Chain"]),
        ("y0 = Abs(x) t = Tanh(y0) y1 = Sub(t, y0)", ["Abs", "Chain"]),
        ("m = ReduceMax(x, last) e = Exp(m) d = Div(x, e) y = Sub(bias, d)", ["ReduceMax", "Exp", "Chain"]),
        ("p = MatMul(x, W) b = Add(bias, p) r = Add(b, x) y = Relu(r)", ["MatMul"]),
        ("p = MatMul(x, W) a = Tanh(p) y = Add(a, x)", ["MatMul"]),
        ("p = MatMul(x, W) a = Relu(p) y = Add(a, bias)", ["MatMul", "Add"]),
        ("p = MatMul(x, W) b = Add(p, bias) s = Mul(b, gain) y = Div(s, two)", ["MatMul"]),
        ("p = MatMul(x, W) y = Div(p, three)", ["MatMul", "Div"]),
        ("p = MatMul(x, W) s = Sigmoid(p) a = Mul(p, s) q = MatMul(x, V) y = Mul(a, q)", ["MatMul", "MatMul"]),
        ("y0 = MatMul(x, W) y1 = Relu(y0)", ["MatMul", "Relu"]),
        ("f = Flatten<axis=2>(x) p = Gemm<transB=1>(f, W, bias) s = Shape(x) r = Reshape(p, s) y = Add(r, x)", ["MatMul"]),
        ("a = Div(x, three) b = Mul(a, two) y = Floor(b)", ["Chain"]),
        ("a = Exp(x) b = Exp(x) y = Sub(a, b)", ["Chain"]),
        ("a = Transpose<perm=[1,2,0]>(x) b = Transpose<perm=[2,0,1]>(a) y = Neg(b)", ["Neg"]),
        ("p = MatMul(x, W) r = Add(p, x) n = LayerNormalization(r, gain) y = Gather<axis=1>(n, final)", ["Slice", "MatMul", "Norm"]),
        ("p = MatMul(x, W) y = Gather<axis=2>(p, first)", ["MatMul", "Gather"]),
    ],
)  # fmt: skip
def test_dense_patterns(body, operators):
    assert planned(*model_of(body, DENSE, x=normal(3, 5, 8))) == operators


SCORES = "kt = Transpose<perm=[0,1,3,2]>(k) p = MatMul(q, kt)"
WEIGHTED = "w = Softmax(s) y = MatMul(w, v)"


@pytest.mark.parametrize(
    ("body", "operators"),
    [
        (f"{SCORES} d = Div(p, three) s = Add(d, added) {WEIGHTED}", ["Attention"]),
        (f"{SCORES} s = Where(seen, p, lowest) {WEIGHTED}", ["Where", "Attention"]),
        (f"{SCORES} s = Where(seen, p, minus_inf) w = Softmax(s) n = IsNaN(w) z = Where(n, zero, w) y = MatMul(z, v)", ["Attention"]),
        (f"{SCORES} s = Where(seen, p, minus_inf) {WEIGHTED}", ["Attention"]),
        (f"{SCORES} s = Where(seen, p, low) {WEIGHTED}", ["Where", "Attention"]),
        (f"{SCORES} a = Add(p, added) s = Div(a, three) {WEIGHTED}", ["Mul", "Attention"]),
        (f"{SCORES} a = Where(seen, p, minus_inf) s = Div(a, low) {WEIGHTED}", ["MatMul", "Where", "Div", "Softmax", "MatMul"]),
        (f"{SCORES} u = Unsqueeze(p, i1) m = Unsqueeze(added, i1) a = Add(u, m) s = Squeeze(a, i1) {WEIGHTED}", ["Expand", "Attention"]),
        ("a = Unsqueeze(q, i2) b = Unsqueeze(k, i2) c = Unsqueeze(v, i2) m = Unsqueeze(added, i2) kt = Transpose<perm=[0,1,2,4,3]>(b) p = MatMul(a, kt) s = Add(p, m) w = Softmax(s) y = MatMul(w, c)", ["Expand", "Attention"]),
        (f"{SCORES} u = Unsqueeze(p, i0) a = Where(seen, u, lowest) f = Softmax(a) w = Squeeze(f, i0) y = MatMul(w, v)", ["Where", "Expand", "Expand", "Attention"]),
        ('p = Einsum<equation="bhqd,bhkd->bhqk">(q, k) s = Add(p, added) w = Softmax(s) y = Einsum<equation="bhqk,bhkd->bqhd">(w, v)', ["Attention"]),
        (f"{SCORES} w = Softmax<axis=2>(p) y = MatMul(w, v)", ["MatMul", "Softmax", "MatMul"]),
        (f"{SCORES} y0 = Softmax(p) y1 = MatMul(y0, v)", ["MatMul", "Softmax", "MatMul"]),
        (f"{SCORES} s = Mul(p, half) w = Softmax(s) o = MatMul(w, v) y = Transpose<perm=[0,2,1,3]>(o)", ["Attention"]),
        (f"{SCORES} s = Add(p, added) w = Softmax(s) o = MatMul(w, v) y = Gather<axis=2>(o, first)", ["Slice", "Slice", "Attention"]),
    ],
)  # fmt: skip
def test_attention_patterns(body, operators):
    seen = normal(2, 1, 5, 7) > -0.5
    seen[1, 0, 2] = False
    operands = {"q": normal(2, 3, 5, 8), "k": normal(2, 3, 7, 8), "v": normal(2, 3, 7, 4)}
    assert planned(*model_of(body, **operands, added=normal(2, 1, 5, 7), seen=seen)) == operators


def test_a_guard_against_nan_and_a_mask_hide_what_they_hid():
    q, k, seen = normal(1, 1, 3, 8), normal(1, 1, 4, 8), np.array([[[[True, True, False, True]]]])
    q[0, 0, 1, 0] = k[0, 0, 2, 0] = np.nan
    body = f"{SCORES} s = Where(seen, p, minus_inf) w = Softmax(s) n = IsNaN(w) z = Where(n, zero, w) y = MatMul(z, v)"
    assert planned(*model_of(body, q=q, k=k, v=normal(1, 1, 4, 4), seen=seen)) == ["Attention"]


@pytest.mark.parametrize(("axis", "fused"), [("i2", True), ("i1", False)])
def test_keys_repeated_for_grouped_queries_are_read_once(axis, fused):
    repeat = "{0}u = Unsqueeze({0}1, {1}) {0}e = Expand({0}u, repeats) {0} = Reshape({0}e, heads)"
    body = f"{repeat.format('k', axis)} {repeat.format('v', axis)} {SCORES} s = Identity(p) {WEIGHTED}"
    shapes = {
        "repeats": np.array([1, 1, 3, 1, 1] if fused else [1, 3, 1, 1, 1]),
        "heads": np.array([0, 6, 7, 8]),
    }
    model = model_of(body, shapes, q=normal(2, 6, 5, 8), k1=normal(2, 2, 7, 8), v1=normal(2, 2, 7, 8, seed=1))
    assert planned(*model) == ["Expand", "Expand"] * (not fused) + ["Attention"]


@pytest.mark.parametrize(("order", "fused"), [("n, a", True), ("a, n", False)])
def test_rotary_embedding(order, fused):
    body = f"a = Slice(x, i0, i4, last) b = Slice(x, i4, end, last) n = Neg(b) t = Concat<axis=-1>({order}) c = Mul(x, cos) s = Mul(t, sin) y = Add(c, s)"
    model = model_of(body, x=normal(2, 3, 5, 8), cos=normal(2, 1, 5, 8), sin=normal(2, 1, 5, 8, seed=1))
    assert (planned(*model) == ["Rotary"]) == fused


FILTERS = {"K": normal(4, 4, 3, 3) / 6, "P": normal(4, 4, 1, 1), "Q": normal(4, 8, 1, 1), "b": normal(4), "var": normal(4) ** 2 + 1, "plane": normal(6, 7), "twice": np.float32([1, 1, 2, 2]), "pads": np.array([0, 0, 1, 0, 0, 0, 2, 1]), "spatial": np.array([2, 3]), "halves": np.array([0, 2, 2, 6, 7]), "whole": np.array([0, 4, 6, 7]), "b8": normal(8), "var8": normal(8) ** 2 + 1}  # fmt: skip
CONV = "c = Conv<pads=[1,1,1,1]>(x, K)"


@pytest.mark.parametrize(
    ("body", "between"),
    [
        (f"{CONV} n = BatchNormalization(c, b, b, b, var) s = Add(n, x) z = Relu(s) y = Conv(z, P)", []),
        (f"{CONV} z = MaxPool<kernel_shape=[2,2]>(c) y = Conv(z, P)", ["Pool"]),
        (f"{CONV} m = ReduceMean(c, spatial) g = Sigmoid(m) z = Mul(c, g) y = Conv(z, P)", ["ReduceMean", "Sigmoid", "Mul"]),
        (f"{CONV} z = Concat<axis=2>(c, x) y = Conv(z, P)", ["Concat"]),
        (f'{CONV} z = Resize(c, "", twice) y = Conv(z, P)', ["Resize"]),
        (f"{CONV} z = Pad(c, pads) y = Conv(z, K)", []),
        (f"{CONV} z = Pad(c, pads, one) y = Conv(z, K)", ["Pad"]),
        (f"{CONV} z = Slice(c, i1, end, i2, i2) y = Conv(z, P)", ["Slice"]),
        (f"{CONV} z = Sub(c, plane) y = ConvTranspose<strides=[2,2]>(z, K, b)", ["Sub"]),
        (f"{CONV} u, v = Split<axis=2, num_outputs=2>(c) z = Max(u, v) y = Conv(z, P)", ["Chain"]),
        (f"{CONV} s = Reshape(c, halves) t = Transpose<perm=[0,2,1,3,4]>(s) z = Reshape(t, whole) y = Conv(z, P)", ["Transpose"]),
        (f"{CONV} d = Concat<axis=1>(c, c) n = BatchNormalization(d, b8, b8, b8, var8) z = Relu(n) y = Conv<strides=[2,2]>(z, Q)", ["Concat", "Conv"]),
        (f"{CONV} u = ConvTranspose<strides=[3,3]>(c, K, b) z = Tanh(u) y = Conv(z, P)", ["MatMul", "Transpose"]),
    ],
)  # fmt: skip
def test_channels_stay_last_between_convolutions(body, between):
    model = model_of(body, FILTERS, x=normal(2, 4, 6, 7))
    assert planned(*model, atol=1e-4) == ["Transpose", "Conv", *between, "Conv", "Transpose"]


@pytest.mark.parametrize(
    ("body", "operators"),
    [
        (f"{CONV} r = Relu(c) d = Conv(x, P, b) z = Concat<axis=1>(r, d) y = Conv(z, Q)", ["Gapped", "Conv", "Conv", "Conv"]),
        (f"{CONV} z = Concat<axis=1>(x, c) y = Conv(z, Q)", ["Gapped", "Conv", "Conv"]),
        (f"{CONV} z = Concat<axis=1>(c, x) r = Relu(z) y = Conv(r, Q)", ["Gapped", "Conv", "Relu", "Conv"]),
        ("e = Conv(x, P, b) h = HardSwish(e) d = Conv<group=4, pads=[1,1,1,1]>(h, D, var) r = Relu(d) p = Conv(r, P) y = Add(p, x)", ["Separable"]),
        ("d = Conv<group=4, strides=[2,1]>(x, D) p = Conv(d, P, b) y = Tanh(p)", ["Separable"]),
        ("e = Conv(x, P) d = Conv<group=4, pads=[1,1,1,1]>(e, D) s = Add(d, x) y = Conv(s, P)", ["Separable", "Conv"]),
        ("e = Conv(x, P) d = Conv<group=4, pads=[1,1,1,1]>(e, D) y = Add(d, e)", ["Conv", "Conv"]),
        ("e = Conv<pads=[1,0,0,0]>(x, P) d = Conv<group=4>(e, D) y = Conv<strides=[2,2]>(d, P)", ["Conv", "Conv", "Conv"]),
    ],
)  # fmt: skip
def test_convolutions_take_in_their_neighbours(body, operators):
    model = model_of(body, FILTERS | {"D": normal(4, 1, 3, 3)}, x=normal(2, 4, 6, 7))
    assert planned(*model, atol=1e-4) == ["Transpose", *operators, "Transpose"]


def test_layouts_settle_when_both_operands_are_transposed_by_turns():
    body = "t = Transpose<perm=[0,2,1]>(x) s = Add(t, other) u = Transpose<perm=[0,2,1]>(s) y = Mul(u, x)"
    assert planned(*model_of(body, x=normal(2, 3, 4), other=normal(2, 4, 3))) == ["Transpose", "Chain"]


CODES = {"Wq": np.random.default_rng(0).integers(-127, 128, (64, 8), np.int8), "scales": abs(normal(8)) / 100, "step": np.float32(0.02), "middle": np.uint8(128), "bias": normal(8)}  # fmt: skip


@pytest.mark.parametrize(
    ("body", "operators"),
    [
        ("q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, Wq, z) f = Cast<to=1>(p) t = Mul(s, scales) m = Mul(f, t) y = Add(m, bias)", ["DynamicQuantizeLinear", "Mul", "IntegerMatMul"]),
        ("q = QuantizeLinear(x, step, middle) a = DequantizeLinear(q, step, middle) w = DequantizeLinear(Wq, scales) p = MatMul(a, w) y = Add(p, bias)", ["QuantizeLinear", "IntegerMatMul"]),
    ],
)  # fmt: skip
def test_quantised_products(body, operators):
    model, feed = model_of(body, CODES, opset=21, x=normal(3, 5, 64))
    check(model, feed, want=onnx.reference.ReferenceEvaluator(model).run(None, feed), atol=1e-4)
    assert [name.removeprefix("sardonyx.") for name in planned_operators(model)] == operators


def codes_of(*shape):
    return np.random.default_rng(shape).integers(-127, 128, shape, np.int8)


def round_trip(x, y):
    return f"{x}q = QuantizeLinear({x}, step, zp) {y} = DequantizeLinear({x}q, step, zp)"


POINTWISE = f"w = DequantizeLinear<axis=0>(Pq, scales) d = Conv(a, w, bias) {round_trip('d', 'e')}"
COARSE = "k = Conv(a, w) few = QuantizeLinear(k, half, zp) coarse = DequantizeLinear(few, half, zp)"


@pytest.mark.parametrize("zero_point", [np.uint8(120), np.int8(-3)])
@pytest.mark.parametrize(
    ("body", "operators"),
    [
        ("w = DequantizeLinear<axis=0>(Kq, scales) c = Conv<pads=[1,2,1,0], strides=[2,1]>(a, w, bias)", ["IntegerConv"]),
        ("w = DequantizeLinear(Kq, small) c = Conv<pads=[2,2,2,2], dilations=[1,2]>(a, w)", ["IntegerConv"]),
        ("w = DequantizeLinear<axis=0>(Kq, scales) d = Conv<pads=[1,2,1,0]>(a, w, bias) c = Relu(d)", ["IntegerConv"]),
        ("w = DequantizeLinear<axis=0>(Pq, scales) d = Conv(a, w, bias) c = Relu(d)", ["IntegerConv"]),
        ("w = DequantizeLinear<axis=1>(Pq, scales) c = Conv(a, w)", ["DequantizeLinear", "Conv", "QuantizeLinear"]),
        ("w = DequantizeLinear<axis=0>(Dq, scales) c = Conv<group=32, pads=[1,1,1,1]>(a, w, bias)", ["IntegerConv"]),
        ("w = DequantizeLinear<axis=0>(Gq, scales) c = Conv<group=8, pads=[1,0,1,2]>(a, w, bias)", ["IntegerConv"]),
        (f"{POINTWISE} c = Add(e, a)", ["IntegerConv"]),
        (f"{POINTWISE} s = Add(a, e) c = Clip(s, low, one)", ["IntegerConv"]),
        (f"{POINTWISE} {COARSE} c = Add(coarse, e)", ["IntegerConv", "IntegerConv"]),
        (f"{POINTWISE} c = Add(e, e)", ["IntegerConv", "Chain"]),
        (f"{POINTWISE} c = Sub(e, a)", ["IntegerConv", "Chain"]),
        (f"{POINTWISE} c = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(e)", ["IntegerConv", "Pool"]),
        (f"{POINTWISE} c = AveragePool<kernel_shape=[2,2]>(e)", ["IntegerConv", "DequantizeLinear", "Pool", "QuantizeLinear"]),
        ("c = Slice(a, i1, end, i2)", ["Slice"]),
        ("c = Concat<axis=1>(a, a)", ["Concat"]),
        (f"{POINTWISE} {COARSE} j = Concat<axis=1>(e, coarse) {round_trip('j', 'r')} c = MaxPool<kernel_shape=[2,2]>(r)", ["IntegerConv", "DequantizeLinear", "IntegerConv", "DequantizeLinear", "Concat", "QuantizeLinear", "Pool"]),
    ],
)  # fmt: skip
def test_quantised_networks_stay_in_bytes(body, operators, zero_point):
    # Powers of two make every sum exact, so that no rounding can differ.
    scales = np.float32(2.0 ** -np.random.default_rng(0).integers(9, 12, 32))
    weights = {"Kq": codes_of(32, 32, 3, 3), "Pq": codes_of(32, 32, 1, 1)}
    weights |= {"Dq": codes_of(32, 1, 3, 3), "Gq": codes_of(32, 4, 3, 3)}
    weights |= {"scales": scales, "small": scales[0], "bias": scales * 8}
    weights |= {"step": np.float32(2**-5), "zp": zero_point}
    model = model_of(
        f"{round_trip('x', 'a')} {body} {round_trip('c', 'y')}", weights, 21, x=normal(2, 32, 6, 7)
    )
    between = [name for name in planned(*model, atol=0, rtol=0) if name != "Transpose"]
    assert between == ["QuantizeLinear", *operators, "DequantizeLinear"]


@pytest.mark.parametrize(("channels", "group"), [(3, 1), (12, 3), (24, 24)])
def test_dynamically_quantised_convolutions_take_in_their_scale(channels, group):
    body = f"""q, step, zp = DynamicQuantizeLinear(x) i = ConvInteger<group={group}, pads=[1,1,0,2]>(q, K, zp)
    f = Cast<to=1>(i) s = Mul(step, half) m = Mul(f, s) y = Relu(m)"""
    model = model_of(body, {"K": codes_of(24, channels // group, 3, 3)}, x=normal(2, channels, 6, 7))
    assert {"IntegerConv", "Cast", "Relu"} & set(planned(*model)) == {"IntegerConv"}


@pytest.mark.parametrize("largest", [100, 127])
@pytest.mark.parametrize(
    "body",
    [
        "y = QLinearConv<pads=[1,2,1,0]>(x, step, zp, K, scales, none, big, zp, offsets)",
        "a = DequantizeLinear(x, step, zp) w = DequantizeLinear<axis=0>(K, scales) c = Conv(a, w) y = Sigmoid(c)",
    ],
)
def test_large_quantised_images_whose_winograd_sums_fit_or_not(body, largest):
    weights = {"K": codes_of(32, 128, 3, 3), "scales": np.full(32, 2**-10, np.float32)}
    weights["K"][0] = largest
    weights |= {"step": np.float32(2**-5), "big": np.float32(2**-3), "zp": np.int8(-4)}
    weights |= {"none": np.zeros(32, np.int8), "offsets": np.arange(32, dtype=np.int32)}
    model, feed = model_of(body, weights, 21, x=codes_of(2, 128, 14, 15))
    check(model, feed, want=onnx.reference.ReferenceEvaluator(model).run(None, feed))
    assert "sardonyx.IntegerConv" in planned_operators(model)


@pytest.mark.parametrize(
    ("norm", "stays"),
    [
        ("n = InstanceNormalization(c, gain, bias)", True),
        ("n = GroupNormalization<num_groups=4>(c, gain, bias)", True),
        (
            "g = Reshape(c, pairs) i = InstanceNormalization(g, ones, zeros) s = Shape(c) n = Reshape(i, s)",
            True,
        ),
        ("g = Reshape(c, thirds) i = LayerNormalization(g, one) s = Shape(c) n = Reshape(i, s)", False),
    ],
)
def test_normalised_images_keep_their_channels_last(norm, stays):
    weights = DENSE | {"K": normal(8, 8, 3, 3), "pairs": np.array([0, 4, -1]), "thirds": np.array([0, 3, -1])}
    weights |= {"ones": np.ones(4, np.float32), "zeros": np.zeros(4, np.float32)}
    body = f"c = Conv(x, K) {norm} r = Relu(n) y = Conv(r, K)"
    operators = planned(*model_of(body, weights, 21, x=normal(2, 8, 11, 13)), atol=1e-4)
    assert (operators == ["Transpose", "Conv", "Moments", "Chain", "Conv", "Transpose"]) == stays


@pytest.mark.parametrize(("kernel", "group"), [(1, 1), (3, 1), (3, 16)])
def test_a_dead_channel_gives_zeros_rather_than_subnormals(kernel, group):
    weights = {"K": normal(16, 16 // group, kernel, kernel), "B": normal(16)}
    weights["K"][5], weights["B"][5] = 1e-42, -1e-41
    model, feed = model_of(f"y = Conv<group={group}>(x, K, B)", weights, x=normal(1, 16, 14, 14))
    check(model, feed, atol=1e-4)
    assert not session(model).run(None, feed)[0][:, 5].any()


@pytest.mark.parametrize("weight", [np.nan, np.inf])
@pytest.mark.parametrize("before", ["Relu(x)", "Conv(x, P)"])
def test_depthwise_padding_is_multiplied_like_any_zero(before, weight):
    weights = {"K": normal(8, 1, 3, 3), "P": normal(8, 8, 1, 1)}
    weights["K"][2, 0, 0, 0] = weight
    body = f"e = {before} y = Conv<group=8, pads=[1,1,1,1]>(e, K)"
    model, feed = model_of(body, weights, x=normal(1, 8, 9, 9))
    [y] = session(model).run(None, feed)
    assert np.isnan(y[0, 2, 0]).all() and np.isnan(y[0, 2, :, 0]).all()
    assert np.isfinite(np.delete(y, 2, axis=1)).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_bytes_are_pooled_by_the_vector_kernel(dtype):
    model = model_of("y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", x=codes_of(2, 5, 6, 7).view(dtype))
    assert planned(*model) == ["Transpose", "Pool", "Transpose"]


def test_a_half_model_is_not_rounded_between_its_operators():
    halves = {name: x.astype(np.float16) for name, x in DENSE.items()}
    model = model_of(
        "p = MatMul(x, W) b = Add(p, bias) y = Tanh(b)", halves, x=normal(3, 8, dtype=np.float16)
    )
    assert planned(*model, atol=4e-3) == ["Cast", "MatMul", "Cast"]
    body = "p = MatMul(x, W) t = Transpose<perm=[0,2,1]>(p) u = Unsqueeze(t, i1) y = Tanh(u)"
    model = model_of(body, halves, x=normal(3, 2, 8, dtype=np.float16))
    assert planned(*model, atol=4e-3).count("Cast") == 2
