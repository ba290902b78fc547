"""The com.microsoft operators, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from support import WAYS, assert_same, check, ints, normal, one_node, run, session
from test_quantize import F32, I8, U8, codes, scales

import sardonyx


def node(op_type, *inputs, **options):
    return one_node(op_type, *inputs, domain="com.microsoft", **options)


def cases(*nodes):
    return pytest.mark.parametrize("case", nodes, ids=[model.graph.node[0].op_type for model, _ in nodes])


def i32(*values):
    return np.array(values, np.int32)


def without_outputs(case, *indices):
    model, feed = case
    for index in sorted(indices, reverse=True):
        model.graph.node[0].output[index] = ""
        del model.graph.output[index]
    return model, feed


X, SKIP, ROW, OTHER_ROW = normal(2, 5, 24), normal(2, 5, 24, seed=1), normal(24), normal(24, seed=1)
IDS = i32([1, 4, 2], [0, 3, 3])
TABLES = [normal(count, 24) for count in (5, 4, 2)]


@cases(
    node("Gelu", X),
    node("BiasGelu", X, ROW),
    node("FastGelu", X, ROW),
    node("QuickGelu", X),
    node("FusedMatMul", X, SKIP, transB=1, alpha=0.5),
    node("FusedMatMul", normal(5, 2, 3, 4), normal(5, 2, 3, 6), transA=1, transBatchA=1, transBatchB=1),
    node("FusedGemm", X[0], SKIP[0], normal(5), transB=1, activation="LeakyRelu", activation_alpha=0.2),
    node(
        "FusedConv", normal(1, 3, 5, 5), normal(4, 3, 3, 3), normal(4), normal(1, 4, 3, 3), activation="Relu"
    ),
    node(
        "FusedConv", normal(1, 3, 5, 5), normal(4, 3, 3, 3), activation="Clip", activation_params=[0.0, 6.0]
    ),
    node(
        "FusedConv", normal(1, 3, 5), normal(4, 3, 3), activation="HardSigmoid", activation_params=[0.3, 0.4]
    ),
    without_outputs(node("SkipLayerNormalization", X, SKIP, ROW, OTHER_ROW, ROW, outputs=4), 1, 2),
    node("SkipLayerNormalization", X, SKIP[0], ROW, epsilon=0.1),
    without_outputs(node("SkipSimplifiedLayerNormalization", X, SKIP, ROW, OTHER_ROW, outputs=4), 1, 2),
    node(
        "EmbedLayerNormalization", IDS, IDS % 2, *TABLES, ROW, OTHER_ROW, i32([1, 1, 0], [1, 0, 0]), outputs=3
    ),
    node("EmbedLayerNormalization", IDS, None, *TABLES[:2], None, ROW, OTHER_ROW, None, IDS % 4, outputs=2),
)
def test_fusions(case):
    check(*case)


COS, SIN = np.cos(normal(20, 4)), np.sin(normal(20, 4))
KEYS, VALUES, PADDING = normal(2, 7, 24), normal(2, 7, 12), i32([1] * 7, [1] * 4 + [0] * 3)
PAST = [normal(2, 3, 2, 8, seed=seed) for seed in (0, 1)]
PROJECTION = [X, normal(24, 72) / 5, normal(72)]


@cases(
    node("RotaryEmbedding", X, ints(3), COS, SIN),
    node("RotaryEmbedding", normal(2, 3, 5, 8), codes(2, 5).astype(np.int64) % 20, COS, SIN, interleaved=1),
    node("RotaryEmbedding", X, ints(0), COS, SIN, num_heads=2, rotary_embedding_dim=8),
    node("MultiHeadAttention", X, KEYS, VALUES, normal(60), PADDING, num_heads=3),
    node("MultiHeadAttention", X, KEYS, VALUES, None, i32(7, 3), normal(1, 3, 5, 7), num_heads=3, scale=0.2),
    node(
        "MultiHeadAttention", X, SKIP, SKIP, None, None, None, *PAST, num_heads=3, unidirectional=1, outputs=3
    ),
    node("MultiHeadAttention", X, *PAST, num_heads=3),
    node("Attention", *PROJECTION, num_heads=3),
    node("Attention", *PROJECTION, PADDING[:, :5], num_heads=3, unidirectional=1),
    node("Attention", *PROJECTION, i32(5, 2), None, normal(2, 3, 5, 5), num_heads=3),
    node("Attention", *PROJECTION, i32(5, 4, 0, 2), num_heads=3),
    node("Attention", *PROJECTION, PADDING, np.stack(PAST), num_heads=3, unidirectional=1, outputs=2),
    node("Attention", X, normal(24, 60) / 5, normal(60), num_heads=3, qkv_hidden_sizes=[24, 24, 12]),
)
def test_attention(case):
    check(*case)


def test_packed_operands_of_multi_head_attention():
    q, k, v = (normal(2, 5, 3, 8, seed=seed) for seed in range(3))
    flat = [operand.reshape(2, 5, 24) for operand in (q, k, v)]
    want = run(*node("MultiHeadAttention", *flat, num_heads=3), engine=onnxruntime)
    check(*node("MultiHeadAttention", np.stack([q, k, v], 3), num_heads=3), want)
    check(*node("MultiHeadAttention", flat[0], np.stack([k, v], 3), num_heads=3), want)


def grouped(tokens, rows, lengths, *extra, packed=False, **attributes):
    batch = len(lengths)
    new = [normal(batch, tokens, width, seed=seed) for seed, width in enumerate([64, 32, 32])]
    new = [np.concatenate(new, 2), None, None] if packed else new
    past = [normal(batch, 2, rows, 16, seed=seed) if rows is not None else None for seed in (0, 1)]
    sizes = [i32(*lengths) - 1, np.int32(max(lengths))]
    return node(
        "GroupQueryAttention",
        *new,
        *past,
        *sizes,
        *extra,
        outputs=3,
        num_heads=4,
        kv_num_heads=2,
        **attributes,
    )


WIDE = [np.cos(normal(400, 8)), np.sin(normal(400, 8))]


@cases(
    grouped(5, None, [5, 5]),
    grouped(5, 0, [5], *WIDE, do_rotary=1, packed=True),
    grouped(1, 6, [7, 4], *WIDE, do_rotary=1, rotary_interleaved=1),
    grouped(1, 300, [301], *WIDE, ints(9)[None], do_rotary=1, softcap=2.0),
    grouped(3, 6, [9], local_window_size=4, scale=0.5),
    grouped(1, 12, [7, 4], smooth_softmax=1),
    grouped(3, 6, [9], None, None, None, normal(1, 4, 3, 9), normal(4)),
)
def test_grouped_query_attention(case):
    check(*case)


@cases(
    grouped(1, 6, [7, 4], *WIDE, do_rotary=1),
    grouped(5, 0, [5, 2], causal=0),
    grouped(1, 3, [9, 4], local_window_size=3, sliding_window_cache=1),
)
@pytest.mark.parametrize("dtype", [np.float16, F32])
def test_grouped_query_attention_in_each_type(case, dtype):
    model, feed = case
    inputs = [feed.get(name) for name in model.graph.node[0].input]
    attributes = {attribute.name: attribute.i for attribute in model.graph.node[0].attribute}
    inputs = [x.astype(dtype) if x is not None and x.dtype == F32 else x for x in inputs]
    # The precision of float16 is about 1e-3.
    tolerance = {"rtol": 4e-3, "atol": 4e-3} if dtype == np.float16 else {}
    check(*node("GroupQueryAttention", *inputs, outputs=3, **attributes), **tolerance)


def test_a_cache_that_evicts_can_be_carried():
    window = {"local_window_size": 3, "num_heads": 4, "kv_num_heads": 2}
    new = [normal(1, 8, width, seed=seed) for seed, width in enumerate([64, 32, 32])]
    whole = node("GroupQueryAttention", *new, None, None, i32(7), np.int32(8), outputs=3, **window)
    model, _ = grouped(1, 3, [1], local_window_size=3, sliding_window_cache=1)
    for cache in model.graph.input[3:5]:
        cache.type.tensor_type.shape.dim[2].dim_param = "rows"
    state = session(model).carry({"y1": "x3", "y2": "x4"})
    feeds = [{f"x{i}": x[:, step, None] for i, x in enumerate(new)} for step in range(8)]
    steps = [
        state.run(feed | {"x5": i32(step), "x6": np.array(step + 1, np.int32)})[0]
        for step, feed in enumerate(feeds)
    ]
    assert_same(np.concatenate(steps, 1), run(*whole, engine=onnxruntime)[0])
    assert state["x3"].shape == (1, 2, 3, 16)


def test_sparse_attention_on_items_of_two_lengths():
    """With every block in the layout, it is ordinary attention."""
    model, feed = grouped(1, 32, [20, 7])
    operands = [*(feed[f"x{i}"] for i in range(5)), i32([0, 1, 3]), i32([0, 0, 1]), np.int32(20), i32(20, 7)]
    sparse = node("SparseAttention", *operands, num_heads=4, kv_num_heads=2, sparse_block_size=16)
    check(*sparse, run(model, feed, engine=onnxruntime)[:1])


@pytest.mark.parametrize("dtype", [U8, I8])
@pytest.mark.parametrize("has_segments", [False, True])
def test_quantised_embeddings(has_segments, dtype):
    tables = [codes(*shape).view(dtype) for shape in [(5, 24), (4, 24), (2, 24), (24,), (24,)]]
    steps, zeros = list(F32([0.01, 0.02, 0.03, 0.004, 0.005])), list(np.array([100, 3, 50, 0, 120], dtype))
    if not has_segments:
        tables[2] = steps[2] = zeros[2] = None
    inputs = [IDS, IDS % 2 if has_segments else None, *tables, i32([1, 1, 0], [1, 0, 0]), *steps, *zeros]
    check(*node("QEmbedLayerNormalization", *inputs, outputs=2))


def linear_attention(query_heads, key_heads, heads, rule, decays=1):
    sizes = [query_heads * 4, key_heads * 4, heads * 3]
    operands = [normal(2, 5, size, seed=seed) / 2 for seed, size in enumerate(sizes)]
    decay = -np.abs(normal(2, 5, heads * decays)) if "gated" in rule else None
    beta = np.abs(np.cos(normal(2, 5, heads))) if "delta" in rule else None
    options = {"q_num_heads": query_heads, "kv_num_heads": heads, "update_rule": rule}
    return node("LinearAttention", *operands, normal(2, heads, 4, 3), decay, beta, outputs=2, **options)


@cases(
    linear_attention(2, 2, 2, "linear"),
    linear_attention(4, 2, 2, "gated", decays=4),
    linear_attention(2, 2, 4, "gated_delta"),
    linear_attention(4, 2, 4, "delta"),
    linear_attention(2, 1, 4, "gated_delta"),
    node("CausalConvWithState", X, normal(5, 1, 3), normal(5), normal(2, 5, 2), activation="silu", outputs=2),
    node("CausalConvWithState", X, normal(24, 1, 3), channels_last=1, dilation=2, outputs=2),
    node(
        "CausalConvWithState",
        normal(2, 5, 3, 2),
        normal(6, 1, 2),
        None,
        normal(2, 1, 3, 2),
        channels_last=1,
        outputs=2,
    ),
    node("LinearAttentionGate", X * 20, ROW, OTHER_ROW, SKIP, outputs=2),
    node("LinearAttentionGate", X, ROW, OTHER_ROW),
    node("GatedRMSNorm", X, ROW[:8], SKIP),
    node("GatedRMSNorm", X, ROW, SKIP, activation="sigmoid", epsilon=0.1),
    node("GatedAdd", X, SKIP, normal(2, 5, 1)),
)
def test_recurrent_layers(case):
    check(*case)


def block_product(rows, bits, block, zeros=None, depth=80, **attributes):
    count = -(-depth // block)
    zeros = {None: None, U8: codes(19, -(-count * bits // 8)), F32: normal(19, count) + 8}[zeros]
    weights = [codes(19, count, block * bits // 8), scales(19, count), zeros, None, normal(19)]
    sizes = {"K": depth, "N": 19, "bits": bits, "block_size": block}
    return node("MatMulNBits", normal(1, rows, depth), *weights, constant=[1, 2, 3], **sizes, **attributes)


@cases(
    block_product(1, 4, 32),
    block_product(9, 4, 16, U8),
    block_product(2, 4, 64, F32),
    block_product(7, 8, 32, U8),
    block_product(1, 8, 128),
    block_product(3, 2, 16, U8),
    block_product(5, 4, 32, accuracy_level=4, depth=96),
    block_product(1, 4, 64, U8, accuracy_level=4, depth=128),
)
def test_block_products(case):
    check(*case, atol=1e-4)


def test_block_product_with_an_index_of_blocks():
    order = np.random.default_rng(0).permutation(64).astype(np.int32) // 16
    a, b, scale, zero = normal(3, 64), codes(5, 4, 8), scales(5, 4), codes(5, 2)
    options = {"constant": range(1, 5), "K": 64, "N": 5, "block_size": 16}
    check(*node("MatMulNBits", a, b, scale, None, order, **options))
    # Given packed zero points, ONNX Runtime changes its answer even for an index that changes nothing.
    nibbles = [np.stack([x & 15, x >> 4], -1).reshape(5, -1).astype(F32) for x in (b, zero)]
    want = a @ ((nibbles[0] - nibbles[1][:, order]) * scale[:, order]).T
    check(*node("MatMulNBits", a, b, scale, zero, order, **options), [want])


NIBBLES = (codes(6, 40) % 16).astype(ml_dtypes.uint4)
INDICES = ints([0, 5], [-1, 2])


@cases(
    node("GatherBlockQuantized", codes(6, 32), INDICES, scales(6, 4), block_size=16),
    node("GatherBlockQuantized", codes(6, 32), INDICES, scales(6, 2), codes(6, 1), block_size=32),
    node(
        "GatherBlockQuantized", codes(6, 32), ints(1, 9, -9), scales(6, 2), codes(6, 2), block_size=16, bits=8
    ),
    node(
        "GatherBlockQuantized", NIBBLES, INDICES, scales(6, 3), NIBBLES[:, :3], block_size=16, constant=[0, 3]
    ),
    node(
        "GatherBlockQuantized", NIBBLES, INDICES * 7, scales(6, 3), block_size=16, gather_axis=1, constant=[0]
    ),
)
def test_block_gather(case):
    check(*case)


A, B, IMAGE = codes(2, 6, 20), codes(20, 9), codes(2, 4, 6, 6)
GEMM = [A[0], F32(0.02), U8(9), B, scales(9), codes(9)]


@cases(
    node("DynamicQuantizeMatMul", normal(2, 6, 20), B, scales(9), codes(9), normal(9), constant=[1]),
    node("MatMulIntegerToFloat", A, B, scales(1), scales(9), codes(1), codes(9), normal(9)),
    node("QGemm", *GEMM, np.arange(9, dtype=np.int32) * 99, alpha=0.5),
    node("QGemm", A[0].T, *GEMM[1:3], B.T, *GEMM[4:], i32(500), transA=1, transB=1),
    node("QuantizeLinear", X, scales(5), codes(5), axis=1),
    node("DequantizeLinear", A.view(I8), scales(), I8(3)),
)
def test_quantised_products(case):
    check(*case)


IN, SECOND, OUT = [F32(0.03), U8(120)], [F32(0.02), U8(100)], [F32(0.037), U8(110)]


@cases(
    node("QGemm", *GEMM, None, F32(0.7), U8(100)),
    node("QLinearAdd", A, *IN, A[0, 0], *SECOND, *OUT),
    node("QLinearMul", A, *IN, A[1], *SECOND, *OUT),
    node("QLinearLeakyRelu", A.view(I8), F32(0.03), None, F32(0.02), I8(-3), alpha=0.1),
    node("QLinearSigmoid", A, *IN, F32(1 / 256), U8(0)),
    node("QLinearSoftmax", A, *IN, F32(1 / 256), U8(0), opset=21, axis=1),
    node("QLinearAveragePool", IMAGE, *IN, *OUT, kernel_shape=[3, 3], pads=[1] * 4),
    node("QLinearAveragePool", IMAGE, *IN, *OUT, kernel_shape=[2, 2], channels_last=1),
    node("QLinearGlobalAveragePool", IMAGE, *IN, *OUT),
    node("QLinearConcat", *OUT, A, *IN, A[:, :2], *SECOND, axis=1),
    node("QLinearWhere", A > 99, A, *IN, A[::-1], *SECOND, *OUT),
    node("QLinearConv", IMAGE, *IN, codes(5, 6, 3, 3), *SECOND, F32(0.4), U8(99), channels_last=1),
)
def test_quantised_results_are_within_one_step(case):
    model, feed = case
    if (first := model.graph.node[0]).op_type == "QLinearSoftmax":
        first.attribute.add(name="opset", i=13, type="INT")
    (want,) = run(model, feed, optimize=False, engine=onnxruntime)
    for way in WAYS:
        (got,) = run(model, feed, way)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        # ONNX Runtime rounds in its own order, so a value near a tie may fall on the other side.
        difference = np.abs(got.astype(int) - want)
        assert difference.max() <= 1
        assert difference.mean() < 0.05


def test_quantised_mean():
    model, feed = node("QLinearReduceMean", A, *IN, *OUT, axes=[2], keepdims=0)
    want = np.rint((A - 120.0).mean(2) * 0.03 / 0.037) + 110
    check(model, feed, [want.astype(U8)])


def test_lstm_with_quantised_weights():
    x, shapes = normal(4, 2, 6), [(2, 6, 20), (2, 5, 20)]
    parts = [(codes(*shape), scales(2, 20) / 4, np.full((2, 20), 120, U8)) for shape in shapes]
    floats = [
        ((w - zero[:, None].astype(F32)) * scale[:, None]).transpose(0, 2, 1) for w, scale, zero in parts
    ]
    attributes = {"hidden_size": 5, "direction": "bidirectional", "outputs": 3}
    want = run(*one_node("LSTM", x, *floats, normal(2, 40), **attributes), engine=onnxruntime)
    operands = [x, parts[0][0], parts[1][0], normal(2, 40), *[None] * 4, *parts[0][1:], *parts[1][1:]]
    case = node("DynamicQuantizeLSTM", *operands, **attributes)
    check(*case, want)
    # ONNX Runtime also rounds the activations to 8 bits.
    assert_same(run(*case), run(*case, engine=onnxruntime), atol=0.02)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (node("RotaryEmbedding", X, ints(18), COS, SIN), "position 20 is outside"),
        (grouped(1, 3, [9]), "total length cannot exceed"),
        (grouped(2, 9, [5], *[None] * 9, i32(3)), "cannot have 3 of 2 new tokens"),
        (grouped(1, 2, [9], local_window_size=4, sliding_window_cache=1), "the cache can hold only 2"),
        (grouped(1, 3, [4], k_quant_type="PER_TENSOR"), "a quantised cache of float32"),
        (node("Attention", *PROJECTION, num_heads=3, do_rotary=1), "`do_rotary` is 1"),
        (node("MatMulNBits", X, codes(3, 1, 8), scales(3), K=24, N=3, block_size=16), "must agree with K"),
    ],
)
def test_errors(case, message):
    with pytest.raises(sardonyx.errors.SardonyxError, match=message):
        run(*case)
