"""Normalisations."""

import numpy as np
import pytest
from onnx.helper import make_node as node
from support import check, make_model, normal, one_node


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_softmax(op_type, opset, axis):
    check(*one_node(op_type, normal(3, 9, 301) * 30, opset=opset, axis=axis))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("own", [(5, 8), (1, 5, 8), (8,), (3, 1, 8), (1,)])
def test_layer_normalization_broadcasts_its_scale(dtype, own):
    x, scale, bias = normal(3, 5, 8, dtype=dtype) + 10, normal(*own, dtype=dtype), normal(8, dtype=dtype)
    mean, inverse = x.mean((1, 2), keepdims=True), (x.var((1, 2), keepdims=True) + 1e-5) ** -0.5
    want = [(x - mean) * inverse * scale + bias, mean.astype(np.float32), inverse.astype(np.float32)]
    check(*one_node("LayerNormalization", x, scale, bias, outputs=3, axis=1), want)


def test_simplified_layer_normalization():
    check(*one_node("SimplifiedLayerNormalization", normal(2, 3, 40), normal(40), opset=14))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_norm_adds_a_residual(dtype):
    x, scale, residual = (
        normal(7, 33, dtype=dtype),
        normal(33, dtype=dtype),
        normal(7, 33, dtype=dtype, seed=1),
    )
    nodes = [
        node("Neg", ["x"], ["negated"]),
        node(
            "SkipSimplifiedLayerNormalization",
            ["negated", "residual", "scale"],
            ["y", "", "", "sum"],
            domain="com.microsoft",
            epsilon=1e-5,
        ),
    ]
    feed, total = {"x": x, "scale": scale, "residual": residual}, residual - x
    want = total / np.sqrt((total**2).mean(-1, keepdims=True) + 1e-5) * scale
    check(make_model(nodes, feed, ["y", "sum"]), feed, [want, total])


@pytest.mark.parametrize(("shape", "own", "spatial"), [((4, 3), (3,), 1), ((2, 3, 5), (3, 5), 0)])
def test_old_batch_normalization(shape, own, spatial):
    statistics = [np.abs(normal(*own, seed=seed)) for seed in range(4)]
    check(*one_node("BatchNormalization", normal(*shape), *statistics, opset=7, spatial=spatial))


@pytest.mark.parametrize(("opset", "count"), [(18, 2), (21, 6)])
def test_group_normalization(opset, count):
    inputs = normal(2, 6, 5), normal(count), normal(count, seed=1)
    check(*one_node("GroupNormalization", *inputs, opset=opset, num_groups=2))


@pytest.mark.parametrize("beta", [0.75, 0.6])
def test_local_response(beta):
    check(*one_node("LRN", normal(2, 7, 3, 5), size=5, alpha=0.5, beta=beta))
