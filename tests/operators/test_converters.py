"""The `com.microsoft` operators that converters and quantisers write, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from support import assert_same, check, ints, make_model, normal, one_node, planned_operators, run, session

import sardonyx


def microsoft(op_type, *inputs, **options):
    return one_node(op_type, *inputs, domain="com.microsoft", **options)


def tokenizer(texts, **attributes):
    defaults = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
    return microsoft("Tokenizer", np.array(texts, object), **defaults | attributes)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def int32(*values):
    return np.array(values, np.int32)


TEXTS = [["The cat's hat, abab ab a.", ""], ["naïve café: 日本語 x_1\nnext-line", "  ;; "]]
IMAGE = normal(2, 3, 5, 6)
BOXES = np.array(
    [[0, 0, 1, 1], [0.1, 0.3, 0.8, 0.7], [0.9, 0.8, 0.2, 0.1], [-0.3, 0.4, 0.6, 1.4]], np.float32
)
MASK = np.array([[0, 1, 1, 0, 1, 1], [1] * 6, [1, 1, 1, 1, 0, 0], [0] * 6, [1, 0, 1, 1, 1, 1]], np.int32)


@pytest.mark.parametrize("options", [{}, {"mark": 1}, {"mincharnum": 3}])
@pytest.mark.parametrize(
    "method",
    [
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b\w\w+\b"},
        {"tokenexp": "a|ab|abab"},
        {"tokenexp": r"\pL+?"},
        {"tokenexp": r"^\S+|\S+$"},
        {"tokenexp": "(?i)t[a-z]*|b*"},
        {"tokenexp": "nowhere"},
        {"separators": [" ", r"\.", r"\?", ",", ";", ":", r"\(", "\n", r"\"", "'", "-", r"\["]},
        {"separators": [" |  ;", "a|ab"]},
        {"separators": ["x*"]},
        {"separators": [r"\b"]},
    ],
    ids=str,
)
def test_tokenizer(method, options):
    check(*tokenizer(TEXTS, **method, **options))


@pytest.mark.parametrize("method", [{"tokenexp": "."}, {"separators": [""]}])
def test_tokenizer_by_characters(method):
    check(*tokenizer(TEXTS[1], mark=1, **method))


@pytest.mark.parametrize("texts", [["red stone red", "stone"], ["", "?"]])
def test_tokens_are_counted_even_if_there_are_none(texts):
    model, feed = tokenizer(texts, tokenexp="[a-z]+")
    grams = {"ngram_counts": [0], "ngram_indexes": [0, 1], "pool_strings": ["red", "stone"], "mode": "TF"}
    lengths = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    count = helper.make_node("TfIdfVectorizer", ["y0"], ["counts"], **grams, **lengths)
    check(make_model([*model.graph.node, count], feed, ["counts"]), feed)


def test_a_slow_pattern_stops_at_the_timeout():
    model, feed = tokenizer(["a" * 1_000_000], tokenexp="a+b")
    options = sardonyx.RunOptions()
    options.timeout = 0.05
    with pytest.raises(sardonyx.SardonyxError, match="cancelled|deadline"):
        session(model).run(None, feed, options)


@pytest.mark.parametrize("options", [{}, {"positive": 0, "seed": 42}, {"seed": -7}])
@pytest.mark.parametrize(
    "keys",
    [np.array(TEXTS, object), normal(5), normal(5, dtype=np.float64)]
    + [integers(dtype, 2, 3) for dtype in (np.int32, np.uint32, np.int64, np.uint64)],
    ids=lambda keys: str(keys.dtype),
)
def test_murmur_hash(keys, options):
    check(*microsoft("MurmurHash3", keys, **options))


CASES = [
    ("CDist", [normal(5, 7), normal(9, 7)], {"metric": "sqeuclidean"}),
    ("CDist", [normal(5, 7, dtype=np.float64), normal(9, 7, dtype=np.float64)], {"metric": "euclidean"}),
    ("ConvTransposeWithDynamicPads", [IMAGE, normal(3, 2, 3, 3), ints(1, 0, 2, 1), normal(2)], {}),
    (
        "ConvTransposeWithDynamicPads",
        [IMAGE, normal(3, 2, 3, 2), ints(1, 1, 1, 0)],
        {"strides": [2, 3], "output_padding": [1, 0], "group": 3},
    ),
    ("CropAndResize", [IMAGE, BOXES, int32(0, 1, 1, 0), int32(4, 7)], {"extrapolation_value": 9.0}),
    ("CropAndResize", [IMAGE, BOXES, int32(0, 1, 1, 0), int32(1, 3)], {"mode": "nearest"}),
    ("CropAndResize", [IMAGE, BOXES[:0], int32(), int32(2, 2)], {}),
    ("DynamicTimeWarping", [normal(1, 7, 12)], {}),
    ("DynamicTimeWarping", [normal(9, 6).round()], {}),
    ("ExpandDims", [IMAGE, np.int32(-2)], {}),
    ("GatherND", [IMAGE, int32([1, 2], [0, -1])], {}),
    ("GridSample", [IMAGE, normal(2, 4, 3, 2)], {}),
    ("GridSample", [IMAGE, normal(2, 4, 3, 2)], {"mode": "nearest", "padding_mode": "border"}),
    ("GridSample", [IMAGE, normal(2, 4, 3, 2)], {"mode": "bicubic", "align_corners": 1}),
    ("Inverse", [normal(2, 3, 4, 4, dtype=np.float64)], {}),
    ("Inverse", [np.array([[0, 2], [4, 1]], np.float32)], {}),
    ("Inverse", [np.array([[0, 2], [4, 1]], np.float16)], {}),
    ("MatMulInteger16", [integers(np.int16, 3, 9), integers(np.int16, 9, 4)], {}),
    ("MaxpoolWithMask", [IMAGE, MASK[None, None]], {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1]}),
    ("MaxpoolWithMask", [IMAGE[0], MASK[None, :1]], {"kernel_shape": [3], "strides": [2]}),
    ("NhwcMaxPool", [integers(np.uint8, 2, 7, 6, 5)], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
    ("NhwcMaxPool", [integers(np.int8, 1, 8, 5)], {"kernel_shape": [3], "strides": [2], "ceil_mode": 1}),
    ("Pad", [normal(2, 3), ints(0, 1, 2, 0)[None], normal(1)], {}),
    ("Pad", [normal(2, 3), ints(0, 1, 1, 2)], {"mode": "reflect"}),
    ("Range", [np.int32(2), np.int32(7)], {}),
    ("Range", [np.float32(2), np.float32(-1), np.float32(-0.5)], {}),
    ("TransposeMatMul", [normal(2, 4, 3), normal(5, 4)], {"transA": 1, "transB": 1, "alpha": 0.5}),
    ("Trilu", [IMAGE, np.int64(-1)], {"upper": 0}),
    ("UnfoldTensor", [IMAGE], {"size": 3}),
    ("UnfoldTensor", [IMAGE], {"size": 2, "step": 2, "dim": 2}),
    ("Unique", [np.array([2, 1, 1, 3, 4, 3], np.float32)], {"outputs": 3}),
]


@pytest.mark.parametrize(("op_type", "inputs", "options"), CASES, ids=[case[0] for case in CASES])
def test_operator(op_type, inputs, options):
    check(*microsoft(op_type, *inputs, **options))


def test_the_distance_from_a_point_to_itself_is_a_number():
    points = normal(50, 7) + 3
    [distances] = run(*microsoft("CDist", points, points, metric="euclidean"))
    assert distances.diagonal().max() < 0.01


def test_each_image_of_a_masked_pool_has_its_own_mask():
    images, masks = IMAGE[0], MASK[:3, None]
    alone = [microsoft("MaxpoolWithMask", images[[i]], masks[[i]], kernel_shape=[3]) for i in range(3)]
    want = np.concatenate([run(*one, engine=onnxruntime)[0] for one in alone])
    check(*microsoft("MaxpoolWithMask", images, masks, kernel_shape=[3]), [want])


def test_a_fused_convolution_with_its_channels_last():
    x, weights, bias, addend = IMAGE, normal(4, 3, 3, 3), normal(4), normal(2, 4, 3, 4)
    [want] = run(*microsoft("FusedConv", x, weights, bias, addend, activation="Relu"), engine=onnxruntime)
    x, addend, want = (np.moveaxis(image, 1, -1) for image in (x, addend, want))
    check(*microsoft("NhwcFusedConv", x, weights, bias, addend, activation="Relu"), [want])


@pytest.mark.parametrize("activation", ["ScaledTanh", "ParametricSoftplus"])
def test_a_gemm_fused_with_a_withdrawn_activation(activation):
    options = {"activation": activation, "activation_alpha": 1.5, "activation_beta": 0.5}
    check(*microsoft("FusedGemm", normal(3, 4), normal(4, 5), normal(5), **options))


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("depth", "columns"), [(64, 8), (37, 5)])
def test_bitsandbytes_weights(quant_type, depth, columns):
    weights = integers(np.uint8, -(-depth * columns // 2)), normal(-(-depth * columns // 16))
    options = {"K": depth, "N": columns, "block_size": 16, "quant_type": quant_type}
    check(*microsoft("MatMulBnb4", normal(2, 3, depth), *weights, **options))
    model, feed = microsoft("MatMulBnb4", normal(2, 3, depth), *weights, constant=[1, 2], **options)
    assert_same(run(model, feed), run(model, feed, engine=onnxruntime))
    assert len(planned_operators(model)) == 1

    identity = np.eye(depth, dtype=np.float32)
    [matrix] = run(*microsoft("MatMulBnb4", identity, *weights, **options), engine=onnxruntime)
    x = normal(3, columns)
    check(*microsoft("MatMulBnb4", x, *weights, transB=0, **options), [x @ matrix.T])


BITSANDBYTES = {"K": 8, "N": 4, "block_size": 16, "quant_type": 1}


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (tokenizer(["a"], tokenexp="(a"), r"(?s)not a valid pattern.*unclosed"),
        (tokenizer(["a"], tokenexp="(a{1000}){1000}"), "not a valid pattern"),
        (tokenizer(["a"]), "`separators` or a `tokenexp`"),
        (tokenizer(["a"], tokenexp="a", mincharnum=0), "must be positive"),
        (microsoft("CDist", normal(2, 3), normal(2, 4)), "inner sizes"),
        (microsoft("CDist", normal(2, 3), normal(2, 3), metric="cosine"), "not one of"),
        (microsoft("CropAndResize", IMAGE, BOXES[:1], int32(2), int32(1, 1)), "in image 2 of 2"),
        (microsoft("CropAndResize", IMAGE, BOXES[:1], int32(0), int32(0, 1)), "must be positive"),
        (microsoft("Inverse", normal(2, 3)), "must be square"),
        (microsoft("MatMulBnb4", normal(8), integers(np.uint8, 15), normal(2), **BITSANDBYTES), "elements"),
        (microsoft("MatMulBnb4", normal(8), integers(np.uint8, 16), normal(3), **BITSANDBYTES), "elements"),
        (microsoft("MaxpoolWithMask", IMAGE, MASK[None, None, 1:], kernel_shape=[1, 1]), "input's pixels"),
        (microsoft("UnfoldTensor", normal(3), size=4), "range|within|index"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named(case, message):
    with pytest.raises(sardonyx.SardonyxError, match=message):
        run(*case)
