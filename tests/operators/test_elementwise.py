"""Element-wise operators and casts."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from support import assert_same, check, ints, make_model, normal, one_node, run

SHAPES = [
    ((), ()),
    ((0, 3), (3,)),
    ((70001,), (1,)),
    ((9001, 5), (5,)),
    ((9001, 5), (9001, 1)),
    ((3, 7, 2001), (7, 1)),
    ((3, 701, 3, 7), (701, 1, 7)),
    ((301, 1), (1, 259)),
    ((2, 1, 131, 1), (51, 1, 3)),
    ((5, 1, 1300), (5, 9, 1300)),
]
EDGES = [0.0, -0.0, 1e-8, 0.3, -0.5, 1.0, -1.0, 2.5, -3.5, 20.0, -20.0, np.nan]
FUNCTIONS = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid
    HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
    Softsign Sqrt Tan Tanh ThresholdedRelu"""


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
@pytest.mark.parametrize(("left", "right"), SHAPES)
def test_broadcasting(left, right, dtype):
    a, b = (normal(*left) * 30).astype(dtype), (normal(*right, seed=1) * 30).astype(dtype)
    # The negations give the subtractions something to overwrite.
    nodes = [
        helper.make_node("Neg", ["a"], ["minus_a"]),
        helper.make_node("Sub", ["minus_a", "b"], ["difference"]),
        helper.make_node("Sub", ["b", "difference"], ["back"]),
        helper.make_node("Greater", ["a", "b"], ["is_greater"]),
        helper.make_node("Where", ["is_greater", "b", "back"], ["y"]),
    ]
    feed = {"a": a, "b": b}
    check(make_model(nodes, feed, ["y"]), feed, [np.where(a > b, b, b - (-a - b))])


@pytest.mark.parametrize("op_type", FUNCTIONS.split())
def test_functions(op_type):
    x = np.array(EDGES, np.float32)
    check(*one_node(op_type, x))
    (narrow,), (wide,) = run(*one_node(op_type, x)), run(*one_node(op_type, x.astype(np.float64)))
    assert_same(wide.astype(narrow.dtype), narrow)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_integer_edges(dtype):
    lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    a, b = np.array([lowest, highest, -7, 7, 0], dtype)[:, None], np.array([-1, 2, -3, highest], dtype)
    with np.errstate(all="ignore"):
        for op_type, attributes, want in [
            ("Add", {}, a + b),
            ("Mul", {}, a * b),
            ("Div", {}, (a - np.fmod(a, b)) // b),
            ("Mod", {}, a % b),
            ("Mod", {"fmod": 1}, np.fmod(a, b)),
        ]:
            check(*one_node(op_type, a, b, **attributes), [want])
    for op_type, want in [("Abs", np.abs(a)), ("Neg", -a), ("Sign", np.sign(a)), ("Relu", np.maximum(a, 0))]:
        check(*one_node(op_type, a), [want])


@pytest.mark.parametrize("way", ["concrete", "folded"])
@pytest.mark.parametrize("op_type", ["Div", "Mod"])
def test_dividing_an_integer_by_zero_is_an_error(op_type, way):
    with pytest.raises(Exception, match="by zero"):
        run(*one_node(op_type, ints(1, 2), ints(1, 0)), way)


@pytest.mark.parametrize("exponent", [1, 2, 3, 0.5, -1, 1.7])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constant_exponents(exponent, dtype):
    check(*one_node("Pow", normal(5, 7, dtype=dtype), np.array([[[exponent]]], dtype), constant=[1]))


def test_integer_powers_are_exact():
    check(*one_node("Pow", ints(3, -1, 2, 1), ints(39, -3, -1, -5)), [ints(3**39, -1, 0, 1)])


def test_clip():
    x = np.array([*EDGES, 3], np.float32)
    check(*one_node("Clip", x, opset=7, min=-1.0))
    check(*one_node("Clip", x, np.float32(2), np.float32(1)))
    check(*one_node("Clip", ints(-5, 2**60 + 1, 2**62), None, np.int64(2**60 + 3)))


def test_strings_broadcast():
    a, b = np.array([["a"], ["b"]], object), np.array(["b", "", "a"], object)
    check(*one_node("Equal", a, b), [a == b])
    check(*one_node("Where", a == b, a, b), [np.where(a == b, a, b)])


def cast(x, dtype, **attributes):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return run(*one_node("Cast", x, to=to, opset=28, **attributes))[0]


@pytest.mark.parametrize(
    "name",
    [
        "bfloat16",
        "float8_e4m3fn",
        "float8_e4m3fnuz",
        "float8_e5m2",
        "float8_e5m2fnuz",
        "float6_e2m3fn",
        "float6_e3m2fn",
        "float4_e2m1fn",
    ],
)
def test_every_half_rounds_as_in_ml_dtypes(name):
    dtype, x = getattr(ml_dtypes, name), np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        want = x.astype(np.float32).astype(dtype)
        assert_same(cast(x, dtype, saturate=0), want, 0, 0)
        assert_same(cast(want, np.float64), want.astype(np.float64), 0, 0)


@pytest.mark.parametrize("source", "?bBhHiIqQfd")
def test_casts_between_native_types(source):
    x = np.array([0, 1, 100, 127] if source in "fd" else [0, 1, -1, 200, -40000, 2**63 - 1]).astype(source)
    with np.errstate(all="ignore"):
        for target in "?bBhHiIqQefd":
            assert_same(cast(x, target), x.astype(target), 0, 0)


@pytest.mark.parametrize("last", [3.0, -3.5, 1000.5])
def test_a_cast_to_bytes_drops_the_fraction(last):
    x = np.float32([0, -0.0, 0.5, 0.99999994, 1, 1.5, 2.5, 127.99999, 254.5, 255.99998, last])
    assert_same(run(*one_node("Cast", x, to=2)), [x.astype(np.int64).astype(np.uint8)])


def test_casts_round_once():
    assert cast(np.array([1 + 2**-11 + 2**-40]), np.float16).item() == 1 + 2**-10
    assert float(cast(ints(2**60 + 2**52 + 1), ml_dtypes.bfloat16)[0]) == 2**60 + 2**53


def test_string_casts():
    numbers = np.array([0.1, -0.0, 1e8, 12345678, 1e-5, 314.15926, np.inf, -np.inf, np.nan], np.float32)
    for x in [numbers, ints(-(2**63), 7), np.array([True, False])]:
        check(*one_node("Cast", x, to=TensorProto.STRING))
    check(*one_node("Cast", np.array(["1e-5", "+INF", "-inf", "NaN", "3"], object), to=TensorProto.FLOAT))
    check(*one_node("Cast", np.array([str(2**63 - 1), "-4", "100.5"], object), to=TensorProto.INT64))
    with pytest.raises(Exception, match="`pear` is not a number"):
        cast(np.array(["pear"], object), np.float32)
