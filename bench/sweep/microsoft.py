"""The operators of `com.microsoft`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper, load_from_string
from op_race import Case, Fixed, node

from .operands import c, codes, f, rng, values, w


def ms(name: str, *operands: Any, **attributes: Any) -> Case:
    case = node(name, *operands, domain="com.microsoft", **attributes)
    case.name = f"com.microsoft.{name}"
    return case


def with_attribute(case: Case, name: str, value: int) -> Case:
    """For an attribute that is named like an argument of `node`."""
    model = load_from_string(case.model)
    model.graph.node[0].attribute.append(helper.make_attribute(name, value))
    return Case(case.name, model.SerializeToString(), case.feed)


def int32(value: Any) -> np.ndarray:
    return np.array(value, np.int32)


def fusions(rows: int) -> Iterator[Case]:
    table, image = f(rows, 768), f(1, 64, 56, 56)
    yield ms("Gelu", table)
    yield ms("QuickGelu", table)
    yield ms("BiasGelu", table, w(768))
    yield ms("FastGelu", table, w(768))
    yield ms("FusedConv", image, w(64, 64, 3, 3), activation="Relu")
    yield ms("FusedGemm", table, w(768, 768), w(768), activation="Relu")
    yield ms("FusedMatMul", table, w(768, 768), alpha=0.5)
    yield ms("TransposeMatMul", table, w(768, 768), transB=1)
    yield ms("SkipLayerNormalization", table[None], f(1, rows, 768), w(768), w(768))
    yield ms("SkipSimplifiedLayerNormalization", table[None], f(1, rows, 768), w(768))
    tokens = int32(rng.integers(0, 1000, (4, rows // 4)))
    yield ms(
        "EmbedLayerNormalization",
        tokens,
        tokens % 2,
        w(1000, 768),
        w(512, 768),
        w(2, 768),
        w(768),
        w(768),
        outputs=2,
    )


def language(rows: int) -> Iterator[Case]:
    tokens = rows // 2
    q, k, v = (f(1, tokens, 768) for _ in range(3))
    yield ms("Attention", q, w(768, 3 * 768), w(3 * 768), num_heads=12)
    yield ms("MultiHeadAttention", q, k, v, num_heads=12)
    for name, new, past in (("prompt", tokens, 0), ("step", 1, 2 * rows)):
        fresh = [f(1, new, size) for size in (768, 256, 256)]
        lengths = int32([past + new - 1]), int32(past + new)
        cache = f(1, 4, past, 64), f(1, 4, past, 64)
        yield ms(
            f"GroupQueryAttention {name}", *fresh, *cache, *lengths, outputs=3, num_heads=12, kv_num_heads=4
        )
    # Each block of 64 queries sees the first block of keys and its own.
    layout = int32([[0, 1, 3, 5, 7]]), int32([[0, 0, 1, 0, 2, 0, 3]])
    fresh, cache = [f(1, 256, size) for size in (768, 256, 256)], (f(1, 4, 256, 64), f(1, 4, 256, 64))
    sparse = ms(
        "SparseAttention",
        *fresh,
        *cache,
        *layout,
        int32(256),
        int32([256]),
        outputs=3,
        num_heads=12,
        kv_num_heads=4,
        sparse_block_size=64,
    )
    yield replace(sparse, in_place={"y1": "x3", "y2": "x4"})
    positions, tables = np.arange(tokens)[None], (w(2048, 32), w(2048, 32))
    yield ms("RotaryEmbedding", q, positions, *tables)
    yield ms(
        "MRotaryEmbedding", q, np.stack([positions] * 3), *tables, mrope_section=[16, 8, 8], num_heads=12
    )
    yield ms("GatedRMSNorm", q, w(64), k)
    yield ms("GatedAdd", q, k, f(1, tokens, 1))
    yield ms("LinearAttentionGate", f(1, rows, 32), w(32), w(32), f(1, rows, 32), outputs=2)
    yield ms(
        "LinearAttention", q / 8, k / 8, v, outputs=2, q_num_heads=12, kv_num_heads=12, update_rule="linear"
    )
    yield ms(
        "CausalConvWithState",
        f(1, 768, rows),
        w(768, 1, 4),
        w(768),
        f(1, 768, 3),
        outputs=2,
        activation="silu",
    )
    x, router = f(64, 256), f(64, 8)
    mixing = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
    yield ms("MoE", x, router, w(8, 1024, 256), None, w(8, 256, 512), **mixing)
    up, down = (Fixed(codes(8, outputs, depth // 2)) for outputs, depth in ((1024, 256), (256, 512)))
    yield ms(
        "QMoE", x, router, up, c(np.full((8, 1024), 0.01)), None, down, c(np.full((8, 256), 0.01)), **mixing
    )
    yield ms("NGramRepeatBlock", rng.integers(0, 50, (8, rows)), f(8, 32000), ngram_size=3)
    step, source = f(4, 1, 768), [f(4, 12, rows, 64) for _ in range(2)]
    yield ms("DecoderMaskedMultiHeadAttention", step, *source, num_heads=12)
    text = rng.integers(0, 50, rows)
    yield ms("BifurcationDetector", text, text[:64], np.array([64]), np.append(text[64:], 2), outputs=2)
    yield ms("DynamicTimeWarping", f(64, rows))


def quantized(rows: int) -> Iterator[Case]:
    table, x, pixels = f(rows, 768), codes(rows, 768), codes(1, 56, 56, 64)
    step, signed, weights = (
        (c(0.05), c(128, np.uint8)),
        (c(0.002), c(0, np.int8)),
        Fixed(codes(768, 768, dtype=np.int8)),
    )
    yield ms("QuantizeLinear", table, *step)
    yield ms("DequantizeLinear", x, *step)
    for op in ("QLinearAdd", "QLinearMul"):
        yield ms(op, x, *step, codes(rows, 768), *step, *step)
    for op in ("QLinearLeakyRelu", "QLinearSigmoid"):
        yield ms(op, x, *step, *step)
    yield with_attribute(ms("QLinearSoftmax", x, *step, c(1 / 256), c(0, np.uint8), axis=-1), "opset", 13)
    yield ms("QLinearWhere", values(bool, rows, 768), x, *step, codes(rows, 768), *step, *step)
    yield ms("QLinearConcat", c(0.1), step[1], x, *step, codes(rows, 768), *step, axis=1)
    yield ms("QLinearAveragePool", pixels, *step, *step, kernel_shape=[3, 3], strides=[2, 2], channels_last=1)
    yield ms("QLinearGlobalAveragePool", pixels, *step, *step, channels_last=1)
    tables = [Fixed(codes(*shape)) for shape in ((1000, 768), (512, 768), (2, 768), (768,), (768,))]
    tokens = int32(rng.integers(0, 1000, (4, rows // 4)))
    yield ms(
        "QEmbedLayerNormalization",
        tokens,
        tokens % 2,
        *tables,
        tokens * 0 + 1,
        *[step[0]] * 5,
        *[step[1]] * 5,
        outputs=2,
    )
    yield ms("NhwcMaxPool", pixels, kernel_shape=[3, 3], strides=[2, 2])
    filters = Fixed(codes(64, 64, 3, 3, dtype=np.int8))
    yield ms("QLinearConv", pixels, *step, filters, *signed, c(0.5), step[1], channels_last=1)
    yield ms("QGemm", x, *step, weights, *signed)
    yield ms("DynamicQuantizeMatMul", table, weights, *signed)
    yield ms("MatMulIntegerToFloat", x, weights, step[0], signed[0], step[1], signed[1])
    yield ms("MatMulInteger16", values("int16", 128, 128), values("int16", 128, 128))
    qkv = Fixed(codes(768, 3 * 768, dtype=np.int8))
    yield ms(
        "QAttention",
        x[None, :128],
        qkv,
        w(3 * 768),
        c(0.01),
        signed[0],
        None,
        step[1],
        signed[1],
        num_heads=12,
    )
    blocks = Fixed(codes(768 * 768 // 2)), Fixed(values("float32", 768 * 12))
    yield ms("MatMulBnb4", table[:16], *blocks, K=768, N=768, block_size=64, quant_type=1)
    embeddings = Fixed(codes(4000, 384)), rng.integers(0, 4000, rows), Fixed(values("float32", 4000, 24))
    yield ms("GatherBlockQuantized", *embeddings, block_size=32)
    gates, scale = Fixed(codes(1, 128, 512, dtype=np.int8)), (c([0.001]), c([0], np.int8))
    # ONNX Runtime rounds the steps to bytes, which changes nothing in these.
    steps = codes(100, 4, 128).astype(np.float32) / 64 - 2
    yield ms("DynamicQuantizeLSTM", steps, gates, gates, *[None] * 5, *scale, *scale, hidden_size=128)


def others(rows: int) -> Iterator[Case]:
    table, image = f(rows, 768), f(1, 64, 80, 80)
    words = np.array([f"some words, number {i % 500}" for i in range(rows)], object)
    yield ms("CDist", f(rows, 64), w(300, 64), metric="sqeuclidean")
    yield ms("MurmurHash3", words)
    yield ms("Tokenizer", words, mark=0, mincharnum=1, pad_value="#", tokenexp="[a-z0-9]+")
    yield ms("Inverse", f(16, 32, 32) + 20 * np.eye(32, dtype=np.float32))
    yield ms("Trilu", table)
    yield ms("ExpandDims", table, c(0, np.int32))
    yield ms("GatherND", table, rng.integers(0, rows, (rows, 1)))
    yield ms("Pad", table, [1, 2, 1, 2])
    yield ms("Range", np.array(0), np.array(rows * 768))
    yield ms("Unique", values("float32", 16 * rows).round(3), outputs=3)
    yield ms("UnfoldTensor", table, size=16, step=8)
    yield ms("GridSample", image, values("float32", 1, 80, 80, 2))
    corners = np.hstack([values("float32", 100, 2) / 2, 0.5 + values("float32", 100, 2) / 2])
    yield ms("CropAndResize", image, corners, int32([0] * 100), c([7, 7], np.int32))
    yield ms("MaxpoolWithMask", image, np.ones(image.shape, np.int32), kernel_shape=[3, 3], strides=[2, 2])
    yield ms("ConvTransposeWithDynamicPads", f(1, 64, 40, 40), w(64, 32, 4, 4), [1, 1, 1, 1], strides=[2, 2])
