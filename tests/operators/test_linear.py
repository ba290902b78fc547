"""Matrix products, convolution and pooling, beyond the standard's own tests."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support import check, ints, normal, one_node, run

import sardonyx


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("constant", [(), (1,)])
@pytest.mark.parametrize(
    ("left", "right"),
    [((7,), (7,)), ((7,), (2, 7, 3)), ((2, 5, 7), (7,)), ((2, 1, 5, 7), (3, 7, 17)), ((5, 7), (1, 1, 7, 3)), ((3, 0), (0, 4)), ((0, 3), (3, 4)), ((2, 67, 300), (300, 35)), ((2, 67, 300), (300, 1)), ((37,), (37,))],
)  # fmt: skip
def test_matmul(left, right, constant, dtype):
    a, b = (normal(*left) * 3).astype(dtype), (normal(*right, seed=1) * 3).astype(dtype)
    check(*one_node("MatMul", a, b, constant=constant), want=[np.asarray(a @ b)], atol=1e-3)


@pytest.mark.parametrize("bias", [None, (), (5,), (3, 1), (3, 5)])
@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_gemm(bias, trans_a, trans_b):
    a, b = normal(*(4, 3) if trans_a else (3, 4)), normal(*(5, 4) if trans_b else (4, 5))
    c = None if bias is None else normal(*bias)
    check(*one_node("Gemm", a, b, c, constant=[1, 2], alpha=0.3, beta=-2.0, transA=trans_a, transB=trans_b))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("iji->j", [(3, 2, 3)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("ij,ij->i", [(2, 3), (2, 1)]),
        ("Ba,c", [(2, 3), (4,)]),
        ("i,->", [(3,), ()]),
    ],
)
def test_einsum(equation, shapes):
    operands = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    check(
        *one_node("Einsum", *operands, equation=equation), want=[np.asarray(np.einsum(equation, *operands))]
    )


CONVOLUTIONS = [
    ("Conv", (2, 3, 17, 19), (8, 3, 7, 7), {"strides": [2, 2], "pads": [3, 2, 1, 3]}),
    ("Conv", (1, 40, 23, 29), (33, 40, 3, 3), {"pads": [1, 1, 1, 1]}),
    ("Conv", (2, 19, 9, 11), (19, 1, 5, 3), {"group": 19, "strides": [2, 1], "auto_pad": "SAME_LOWER"}),
    ("Conv", (1, 6, 9, 8), (12, 1, 3, 3), {"group": 6, "dilations": [2, 1], "auto_pad": "VALID"}),
    ("Conv", (3, 64, 131), (64, 64, 7), {"dilations": [3], "pads": [9, 9]}),
    ("Conv", (1, 4, 5, 6, 7), (6, 2, 2, 3, 1), {"group": 2, "strides": [1, 2, 3], "auto_pad": "SAME_UPPER"}),
    ("ConvTranspose", (2, 6, 13), (6, 5, 16), {"strides": [8], "pads": [4, 4]}),
    ("ConvTranspose", (1, 4, 5, 6), (4, 3, 3, 2), {"group": 2, "strides": [2, 3], "dilations": [2, 1], "output_padding": [1, 2]}),
    ("ConvTranspose", (1, 2, 4, 5), (2, 3, 3, 4), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ("ConvTranspose", (2, 34, 9), (34, 1, 64), {"strides": [16]}),
    ("ConvTranspose", (1, 13, 3, 4, 5), (13, 2, 2, 3, 3), {"strides": [3, 1, 2], "pads": [0, 2, 1, 1, 0, 2], "output_padding": [2, 0, 1]}),
    ("ConvTranspose", (1, 18, 6), (18, 3, 8), {"strides": [2], "output_shape": [15]}),
]  # fmt: skip


@pytest.mark.parametrize(("op_type", "image", "weights", "attributes"), CONVOLUTIONS)
def test_convolution_in_each_precision(op_type, image, weights, attributes):
    channels = weights[0] if op_type == "Conv" else weights[1] * attributes.get("group", 1)
    operands = [normal(*image), normal(*weights) / np.float32(np.prod(weights[1:]) ** 0.5), normal(channels)]
    model, feed = one_node(op_type, *operands, constant=[1, 2], **attributes)
    check(model, feed, atol=1e-4)
    wide = [x.astype(np.float64) for x in operands]
    [exact] = run(*one_node(op_type, *wide, **attributes))
    check(*one_node(op_type, *operands, **attributes), want=[exact.astype(np.float32)], atol=1e-4)


@pytest.mark.parametrize(
    ("op_type", "outputs", "own"),
    [("MaxPool", 1, {}), ("MaxPool", 2, {}), ("MaxPool", 2, {"storage_order": 1}), ("AveragePool", 1, {}), ("AveragePool", 1, {"count_include_pad": 1}), ("LpPool", 1, {"p": 3})],
)  # fmt: skip
@pytest.mark.parametrize(
    "window",
    [
        {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1]},
        {"kernel_shape": [2, 3], "strides": [3, 2], "ceil_mode": 1},
        {"kernel_shape": [2, 2], "dilations": [3, 2], "pads": [1, 1, 1, 1]},
        {"kernel_shape": [4, 3], "strides": [3, 1], "auto_pad": "SAME_LOWER"},
        {"kernel_shape": [40, 31], "strides": [40, 3], "pads": [20, 17, 11, 9]},
    ],
)
def test_pooling(op_type, outputs, own, window):
    check(*one_node(op_type, normal(2, 11, 9, 10), outputs=outputs, **own, **window))


@pytest.mark.parametrize(
    ("image", "block", "blocks", "attributes"),
    [
        ([7, 9], [3, 3], 63, {"pads": [1, 1, 1, 1]}),
        ([7, 9], [2, 3], 4 * 5, {"strides": [2, 2], "dilations": [1, 3], "pads": [0, 5, 1, 2]}),
        ([40], [16], 7, {"strides": [4]}),
        ([3, 4, 2], [2, 2, 5], 2 * 3 * 2, {"pads": [0, 0, 4, 0, 0, 0]}),
    ],
)
def test_blocks_are_added_up_to_an_image(image, block, blocks, attributes):
    check(
        *one_node("Col2Im", normal(2, 3 * np.prod(block), blocks), ints(*image), ints(*block), **attributes)
    )


def test_one_row_is_multiplied_by_a_transposed_input():
    check(*one_node("Gemm", normal(1, 77), normal(41, 77), normal(41), transB=1, alpha=0.5))


@pytest.mark.parametrize("outputs", [1, 2])
def test_a_maximum_keeps_nan(outputs):
    x = np.float32([[[1, np.nan, 2, 3, np.nan, 4]]])
    want = [np.float32([[[np.nan, 3, np.nan]]]), ints(1, 3, 4).reshape(1, 1, 3)]
    check(*one_node("MaxPool", x, outputs=outputs, kernel_shape=[2], strides=[2]), want=want[:outputs])


def test_deformable_convolution_with_groups_and_a_mask():
    operands = [
        normal(2, 4, 6, 5),
        normal(6, 2, 2, 3),
        normal(2, 24, 3, 5) * 2,
        normal(6),
        normal(2, 12, 3, 5),
    ]
    model, feed = one_node(
        "DeformConv", *operands, group=2, offset_group=2, strides=[2, 1], pads=[0, 1, 0, 1], opset=22
    )
    check(model, feed, want=ReferenceEvaluator(model).run(None, feed))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"strides": [0, 1]}, "attribute `strides`"),
        ({"pads": [1, 1]}, "attribute `pads` has 2 values, not 4"),
        ({"dilations": [9, 9]}, "spatial axis 0 must be large enough for the window"),
        ({"group": 2}, "the channels must match the weights"),
        ({"group": 0}, "attribute `group` must be positive"),
    ],
)
def test_a_bad_window_is_refused(attributes, message):
    with pytest.raises(sardonyx.errors.InvalidGraph, match=message):
        run(*one_node("Conv", normal(1, 2, 5, 5), normal(2, 2, 3, 3), **attributes))
