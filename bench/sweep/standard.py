"""The standard's operators, in the element types that `op_race.py` leaves out."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from onnx import numpy_helper
from op_race import Case, Fixed, node

from .operands import c, f, rng, values, w


def elementwise(rows: int) -> Iterator[Case]:
    unary = {
        "float32": "Abs Acos Asin Atanh Ceil Cosh Gelu HardSigmoid HardSwish LeakyRelu Neg Relu Shrink ThresholdedRelu "
        "Hardmax Identity",
        "float16": "Abs Erf Exp Gelu Log Relu Sigmoid Softmax Sqrt Tanh",
        "float64": "Abs Floor Log LogSoftmax Neg Reciprocal Relu Sigmoid Sin Sqrt",
        "int32": "Abs BitwiseNot Neg Relu Sign",
        "bool": "Not",
    }
    binary = {
        "float32": "Add Div Equal Greater LessOrEqual Mean Min Mul Sub Sum",
        "float16": "Add Div Less Max Mul",
        "float64": "Div Less Max Mul Pow",
        "int32": "Add BitwiseXor Div Equal Less Max Mod Mul Pow",
        "int64": "Greater Min Sub",
        "uint8": "Add BitwiseOr Equal Max",
        "bool": "Equal Or Xor",
    }
    for count, table in ((1, unary), (2, binary)):
        for dtype, names in table.items():
            for op in names.split():
                yield node(f"{op} {dtype}", *(values(dtype, rows, 768) for _ in range(count)))
    for dtype in ("float16", "float64", "int32", "int64", "uint8"):
        x = values(dtype, rows, 768)
        yield node(f"Clip {dtype}", x, c(0, dtype), c(5, dtype))
        yield node(f"Where {dtype}", values(bool, rows, 768), x, x[::-1].copy())
    yield node("BitShift", values("uint32", rows, 768), c(3, np.uint32), direction="LEFT")


def reductions_and_movement(rows: int) -> Iterator[Case]:
    for op in ("ReduceL1", "ReduceLogSum", "ReduceMin", "ReduceSumSquare"):
        yield node(op, values("float32", rows, 768), [1])
    for dtype in ("float16", "float64", "int32", "int64"):
        x = values(dtype, rows, 768)
        for op in ("ReduceMax", "ReduceMean"):
            yield node(f"{op} {dtype} last axis", x, [1])
            yield node(f"{op} {dtype} first axis", x, [0])
        yield node(f"ArgMin {dtype}", x, axis=1)
        yield node(f"CumSum {dtype}", x, 1)
        yield node(f"TopK {dtype}", x, [5], outputs=2)
    for dtype in ("float16", "int64", "uint8"):
        x = values(dtype, rows, 768)
        yield node(f"Transpose {dtype}", x)
        yield node(f"Gather {dtype}", x, rng.integers(0, 768, 300), axis=1)
        yield node(f"Pad {dtype}", x, [1, 2, 1, 2])
        yield node(f"Concat {dtype}", x, x[::-1].copy(), axis=1)
    yield node(
        "ConstantOfShape", np.array([rows, 768]), value=numpy_helper.from_array(np.ones(1, np.float32))
    )
    yield node("Range", np.array(0), np.array(rows * 768), np.array(1))
    yield node("EyeLike", f(rows, rows))
    yield node("CenterCropPad", f(3, 480, 640), [3, 448, 700])
    yield node("ReverseSequence", f(rows, 16, 48), rng.integers(1, rows, 16))


def layers(rows: int) -> Iterator[Case]:
    image, table, labels = f(1, 64, 80, 80), f(rows, 768), rng.integers(0, 768, rows)
    for dtype in ("float16", "float64"):
        x, scale = table.astype(dtype), Fixed(values(dtype, 768))
        yield node(f"LayerNormalization {dtype}", x, scale, scale)
        yield node(f"Gemm {dtype}", x[:64], Fixed(values(dtype, 256, 768)), transB=1)
    yield node("MatMul int32", values("int32", 128, 128), values("int32", 128, 128))
    yield node("Conv float16", image.astype("float16"), Fixed(values("float16", 64, 64, 3, 3)))
    yield node("MaxPool bytes", values("uint8", 1, 64, 80, 80), kernel_shape=[3, 3], strides=[2, 2])
    yield node("GlobalMaxPool", image)
    yield node("GlobalLpPool", image)
    yield node("LpPool", image, kernel_shape=[3, 3], strides=[2, 2])
    yield node("MeanVarianceNormalization", image)
    yield node("RMSNormalization", table, Fixed(f(768)), opset=23)
    yield node("RotaryEmbedding", f(1, 12, rows, 64), f(1, rows, 32), f(1, rows, 32), opset=23)
    yield node("Attention causal", *(f(1, 8, rows, 64) for _ in range(3)), is_causal=1, opset=23)
    yield node("RNN", f(200, 4, 128), Fixed(f(1, 128, 128) / 20), Fixed(f(1, 128, 128) / 20), hidden_size=128)
    yield node("AffineGrid", f(4, 2, 3), [4, 3, 160, 160])
    yield node("DFT", f(64, 1024, 1), None, 1)
    yield node("DeformConv", f(1, 32, 40, 40), Fixed(f(32, 32, 3, 3)), f(1, 18, 38, 38))
    yield node("SoftmaxCrossEntropyLoss", table, labels)
    yield node("NegativeLogLikelihoodLoss", table, labels)

    step, zero, signed_zero = c(0.05), c(128, np.uint8), c(0, np.int8)
    yield node("QuantizeLinear", table, step, zero)
    yield node("QuantizeLinear per axis", table, c(np.full(768, 0.05)), c(np.zeros(768), np.int8), axis=1)
    for name, x, weights in (
        ("QLinearMatMul", (rows, 768), (768, 768)),
        ("QLinearConv", (1, 64, 56, 56), (64, 64, 3, 3)),
    ):
        codes = Fixed(rng.integers(-60, 60, weights).astype(np.int8))
        yield node(
            name, rng.integers(0, 255, x).astype(np.uint8), step, zero, codes, step, signed_zero, c(9), zero
        )


def rarer(rows: int) -> Iterator[Case]:
    table, image = f(rows, 768), f(1, 64, 80, 80)
    yield node("Acosh", np.abs(table) + 1)
    yield node("GreaterOrEqual", table, f(rows, 768))
    yield node("CastLike", table, c(0, np.float16))
    for op in ("Dropout", "MemcpyFromHost", "MemcpyToHost"):
        yield node(op, table)
    yield node("Swish", table, opset=24)
    yield node("BitCast", table, to=6, opset=26)
    yield node("CumProd", 1 + table / 100, 1, opset=26)
    yield node("SimplifiedLayerNormalization", table, w(768))
    for op, operands in {
        "Flatten": [],
        "Reshape": [[64, -1]],
        "Squeeze": [[0]],
        "Unsqueeze": [[0]],
        "Shape": [],
        "Size": [],
    }.items():
        yield node(op, image, *operands)
    for op in ("BlackmanWindow", "HammingWindow", "HannWindow"):
        yield node(op, np.array(4 * rows))
    yield node("MelWeightMatrix", np.array(80), np.array(400), np.array(16000), c(0), c(8000))
    boxes = np.hstack([np.zeros((100, 1)), rng.uniform(0, 30, (100, 2)), rng.uniform(40, 79, (100, 2))])
    yield node("MaxRoiPool", image, boxes.astype(np.float32), pooled_shape=[7, 7])
    corners = np.arange(64 * 160 * 160).reshape(1, 64, 160, 160)[..., ::2, ::2].copy()
    yield node("MaxUnpool", image, corners, kernel_shape=[2, 2], strides=[2, 2])
    yield node("TensorScatter", f(1, 8, rows, 64), f(1, 8, 4, 64), np.array([7]), opset=24)
    yield node(
        "CausalConvWithState", f(1, 768, rows), w(768, 1, 4), w(768), f(1, 768, 3), outputs=2, opset=27
    )
    heads = [f(1, rows // 4, 512) / 8 for _ in range(3)]
    rule = {"q_num_heads": 8, "kv_num_heads": 8, "update_rule": "linear"}
    yield node("LinearAttention", *heads, outputs=2, opset=27, **rule)


def withdrawn(rows: int) -> Iterator[Case]:
    table, image = f(rows, 768), f(1, 64, 80, 80)
    for op in ("Affine", "ParametricSoftplus", "ScaledTanh"):
        yield node(op, table, alpha=0.5, beta=2.0, opset=9)
    yield node("Scale", table, scale=0.5, opset=9)
    yield node("ImageScaler", image, scale=0.5, bias=f(64).tolist(), opset=9)
    yield node("Crop", image, border=[4, 4, 4, 4], opset=9)
    yield node("DynamicSlice", table, [8], [700], [1], opset=9)
    yield node("Upsample", image, c([1, 1, 2, 2]), opset=9)
    yield node("Scatter", table, np.argsort(table, axis=1)[:, :64].copy(), f(rows, 64), axis=1, opset=9)


def random(rows: int) -> Iterator[Case]:
    table = values("float32", rows, 768)
    drawn = [node(op, table) for op in ("Bernoulli", "RandomNormalLike", "RandomUniformLike")]
    drawn += [node(op, shape=[rows, 768]) for op in ("RandomNormal", "RandomUniform")]
    for case in (*drawn, node("Multinomial", f(8, 32000))):
        yield replace(case, is_random=True)
