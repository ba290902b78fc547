"""The operators that the standard has withdrawn, against ONNX Runtime."""

import numpy as np
import pytest
from support import check, ints, normal, one_node, run

import sardonyx

IMAGE = normal(2, 3, 5, 6)
CASES = [
    ("Affine", [IMAGE], {"alpha": 1.5, "beta": -2.0}),
    ("Affine", [IMAGE], {}),
    ("Crop", [IMAGE], {"border": [1, 2, 3, 0]}),
    ("Crop", [IMAGE], {"border": [1, 2, 0, 0], "scale": [3, 2]}),
    ("DynamicSlice", [IMAGE, ints(1, -2), ints(2, 99)], {}),
    ("DynamicSlice", [IMAGE, *np.array([[1], [-1], [3]], np.int32)], {}),
    ("ImageScaler", [IMAGE], {"scale": 0.5, "bias": [1.0, -2.0, 3.0]}),
    ("MeanVarianceNormalization", [IMAGE], {}),
    ("MeanVarianceNormalization", [IMAGE], {"across_channels": 1}),
    ("MeanVarianceNormalization", [IMAGE], {"normalize_variance": 0}),
    ("MemcpyFromHost", [IMAGE], {}),
    ("MemcpyToHost", [IMAGE], {}),
    ("ParametricSoftplus", [IMAGE * 50], {"alpha": 1.5, "beta": 2.0}),
    ("Scale", [IMAGE], {"scale": 3.0}),
    ("ScaledTanh", [IMAGE], {"alpha": 1.5, "beta": 2.0}),
    ("ThresholdedRelu", [IMAGE], {"alpha": 0.5}),
]


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_operator(op_type, inputs, attributes):
    check(*one_node(op_type, *inputs, opset=8, **attributes))


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        ("Crop", {"border": [1, 2]}, "has 2 values, not 4"),
        ("Crop", {"border": [4, 4, 4, 4]}, "negative|-2|-3"),
        ("Crop", {"border": [1, 1, 0, 0], "scale": [5, 5]}, "elements"),
        ("ImageScaler", {"bias": [1.0, 2.0]}, "elements"),
        ("ScaledTanh", {"alpha": 1.0}, "`beta` is missing"),
    ],
)
def test_a_fault_is_named(op_type, attributes, message):
    with pytest.raises(sardonyx.SardonyxError, match=message):
        run(*one_node(op_type, IMAGE, opset=8, **attributes))
