"""MoE and QMoE, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from support import assert_same, check, normal, planned_operators, run
from test_microsoft import node

from sardonyx.errors import SardonyxError

EXPERTS, F32 = 4, np.float32
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLIPPED = SWIGLU | {"activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 0.8}


def mixture(tokens=(2, 3), first=None, second=None, **attributes):
    first = normal(EXPERTS, 12 * (1 + attributes.get("swiglu_fusion", 0)), 10) / 3 if first is None else first
    second = normal(EXPERTS, 10, 12) / 3 if second is None else second
    layers = [part for weights in (first, second) for part in (weights, normal(*weights.shape[:2]))]
    x, router = normal(*tokens, first.shape[2]), normal(np.prod(tokens), EXPERTS)
    return node("MoE", x, router, *layers, **{"k": 2, "constant": range(2, 6)} | attributes)


@pytest.mark.parametrize(
    "options",
    [
        *({"activation_type": name} for name in ("relu", "gelu", "silu", "identity")),
        SWIGLU | {"normalize_routing_weights": 1},
        CLIPPED | {"k": EXPERTS, "constant": ()},
        CLIPPED | {"k": 1, "tokens": (1,)},
    ],
)
def test_float_experts(options):
    check(*mixture(**options))


def packed(codes, bits):
    stream = np.unpackbits(codes[..., None], -1, bits, "little").reshape(*codes.shape[:-1], -1)
    return np.packbits(stream, -1, "little")


def layer(columns, depth, bits, block, has_zeros):
    """The codes, scales and bias of a layer, its zero points, and the weights that they stand for."""
    random = np.random.default_rng(columns)
    shape = (EXPERTS, columns, depth // block) if block else (EXPERTS, columns)
    codes, zeros = (
        random.integers(0, 1 << bits, size, dtype=np.uint8) for size in ((*shape[:2], depth), shape)
    )
    scales = (random.uniform(0.5, 1, shape) / (2 << bits)).astype(F32)
    spread = [np.repeat(x.reshape(*shape[:2], -1), block or depth, 2) for x in (zeros.astype(F32), scales)]
    weights = (codes - (spread[0] if has_zeros else F32(1 << bits - 1))) * spread[1]
    return (
        [packed(codes, bits), scales, normal(*shape[:2])],
        packed(zeros, bits) if has_zeros else None,
        weights,
    )


def quantized(bits, block=0, has_zeros=False, tokens=(2, 3), mixing=None, **attributes):
    """A QMoE, and the MoE of the same weights."""
    hidden, inner = (64, 32) if block else (40, 24)
    first, second = (
        layer(*sizes, bits, block, has_zeros) for sizes in ((2 * inner, hidden), (hidden, inner))
    )
    floats = mixture(tokens, first[2], second[2], normalize_routing_weights=1, **CLIPPED)
    inputs = [*floats[1].values(), *first[0], *second[0], None, None, None, first[1], second[1], None, mixing]
    options = {"k": 2, "expert_weight_bits": bits, "constant": range(2, 13)} | CLIPPED | attributes
    return node("QMoE", *inputs, **options, **{"block_size": block} if block else {}), floats


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("block", [0, 16, 32])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_quantised_experts(bits, block, has_zeros):
    case, floats = quantized(bits, block, has_zeros)
    want = run(*floats, engine=onnxruntime)
    check(*case, want)
    # With blocks of 8 bits, ONNX Runtime rounds the activations too.
    assert_same(run(*case, engine=onnxruntime), want, atol=0.02 if block and bits == 8 else 1e-4)


@pytest.mark.parametrize("options", [{"bits": 3}, {"bits": 4, "tokens": (1,), "constant": ()}])
def test_other_quantised_experts(options):
    case, floats = quantized(block=32, **options)
    check(*case, run(*floats, engine=onnxruntime))


def test_rounded_activations():
    case, floats = quantized(4, 32, accuracy_level=4)
    (got,), (exact,) = run(*case), run(*floats)
    assert 1e-5 < np.abs(got - exact).max() < 0.02


@pytest.mark.parametrize("normalizes", [0, 1])
def test_separate_weights_for_mixing(normalizes):
    check(*quantized(4, mixing=np.abs(normal(6, EXPERTS, seed=1)), normalize_routing_weights=normalizes)[0])


def test_only_the_chosen_experts_are_computed():
    first = normal(EXPERTS, 12, 10)
    first[0] = np.nan
    model, feed = mixture(first=first)
    feed["x1"][:, 0] = -9
    assert np.isfinite(run(model, feed)[0]).all()
    assert planned_operators(quantized(4, 32)[0][0]).count("sardonyx.GroupedBlockMatMul") == 2


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (mixture(k=EXPERTS + 1), "(?i)k"),
        (mixture(activation_type="swiglu"), "swiglu_fusion=1"),
        (mixture(second=normal(EXPERTS, 10, 11)), "inner sizes"),
        (mixture(first=normal(1, 12, 10)), "is not among the 1"),
        (quantized(4, 32, fc2_expert_weight_bits=8)[0], "must agree with K"),
        (quantized(4, 32, quant_type="fp4")[0], "quant_type `fp4`"),
    ],
)
def test_errors(case, message):
    with pytest.raises(SardonyxError, match=message):
        run(*case)
