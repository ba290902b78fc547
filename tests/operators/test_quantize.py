"""Quantisation and integer products, against the standard's reference, whose sums never saturate."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS
from support import check, normal, one_node, run

import sardonyx

U8, I8, F32 = np.uint8, np.int8, np.float32


def codes(*shape, dtype=U8, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape, U8).view(dtype)


def scales(*shape):
    return np.asarray(0.01 + np.abs(normal(*shape)) / 100, F32)


def check_reference(model, feed, **tolerances):
    with np.errstate(all="ignore"):
        want = ReferenceEvaluator(model).run(None, feed)
    check(model, feed, want, **tolerances)


@pytest.mark.parametrize("dtype", [U8, I8, np.int16])
@pytest.mark.parametrize(
    ("shape", "parameters", "attributes"),
    [
        ((70_001,), (), {}),
        ((5,), (1,), {}),
        ((0, 3), (3,), {}),
        ((2, 3, 41), (3,), {}),
        ((4, 3, 41), (41,), {"axis": -1}),
        ((3, 37), (3, 3), {"block_size": 16}),
    ],
)
def test_linear_quantisation(dtype, shape, parameters, attributes):
    scale, zero = scales(*parameters), codes(*parameters, dtype=I8).astype(dtype)
    check(*one_node("QuantizeLinear", normal(*shape) * 2, scale, zero, **attributes))
    check(*one_node("DequantizeLinear", codes(*shape).astype(dtype), scale, zero, **attributes))


@pytest.mark.parametrize("x", [normal(3, 40_000), np.zeros(5, F32), np.abs(normal(9)), -np.abs(normal(9))])
def test_dynamic_quantisation(x):
    check(*one_node("DynamicQuantizeLinear", x, outputs=3))


@pytest.mark.parametrize("types", [(U8, U8), (U8, I8), (I8, I8), (I8, U8)])
@pytest.mark.parametrize(
    ("a", "b", "a_zero", "b_zero"),
    [
        ((2, 7, 67), (67, 35), (), (35,)),
        ((7, 67), (67, 35), (7, 1), ()),
        ((3, 7, 9), (9, 5), (7, 1), ()),
        ((2, 3, 4, 9), (2, 1, 9, 5), (2, 3, 4, 1), (2, 1, 1, 5)),
        ((4, 9), (3, 9, 5), (), (5,)),
        ((40, 4, 9), (40, 9, 5), (), ()),
        ((9,), (2, 9, 5), (), ()),
        ((3, 9), (9,), (), ()),
        ((3, 0), (0, 4), (), ()),
    ],
)
def test_integer_products_are_exact(types, a, b, a_zero, b_zero):
    operands = [codes(*shape, dtype=types[i % 2], seed=i) for i, shape in enumerate([a, b, a_zero, b_zero])]
    wide = [operand.astype(np.int32) for operand in operands]
    want = [(wide[0] - wide[2]) @ (wide[1] - wide[3])]
    for constant in [(), (1, 3)]:
        check(*one_node("MatMulInteger", *operands, constant=constant), want)


@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((2, 5, 9, 8), (7, 5, 3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
        ((1, 6, 5, 4), (8, 6, 1, 1), {}),
        ((2, 6, 7, 7), (6, 1, 3, 3), {"group": 6, "pads": [1] * 4}),
        ((2, 64, 5, 6), (6, 32, 3, 3), {"group": 2, "auto_pad": "SAME_UPPER"}),
        ((1, 3, 20), (4, 3, 3), {"dilations": [2], "pads": [2, 2]}),
    ],
)
def test_integer_convolutions(x, w, attributes):
    image, zero, weights = codes(*x), U8(131), codes(*w)
    check(*one_node("ConvInteger", image, weights, zero, U8(7), **attributes))
    # With powers of two for scales, no result depends on the order in which they are applied.
    by_channel = (2.0 ** -(np.arange(w[0]) % 3 + 6)).astype(F32)
    bias = codes(w[0], dtype=I8).astype(np.int32) * 50
    operands = [image, F32(0.5), zero, weights, by_channel, np.full(w[0], 120, U8), F32(16), U8(100), bias]
    check(*one_node("QLinearConv", *operands, constant=range(1, 9), **attributes))


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_packed_formats(name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    node = one_node("DequantizePacked", codes(40 * size), opset=29, format=name, shape=[20, 2 * elements])
    check_reference(*node, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (one_node("QuantizeLinear", normal(2, 3), scales(2)), "one for each index of axis 1"),
        (one_node("MatMulInteger", codes(2, 3), codes(3, 4), codes(3)), "a value for each row"),
        (one_node("DequantizePacked", codes(17), opset=29, format="gguf:q4_0", shape=[32]), "exactly"),
    ],
)
def test_errors(node, message):
    with pytest.raises(sardonyx.errors.SardonyxError, match=message):
        run(*node)
