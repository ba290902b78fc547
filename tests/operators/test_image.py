"""Resizing, sampling and regions."""

import itertools

import numpy as np
import pytest
from support import assert_same, check, ints, normal, one_node, run

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
MODES = [
    *[{"nearest_mode": mode} for mode in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]],
    {"mode": "linear"},
    {"mode": "linear", "antialias": 1},
    {"mode": "cubic"},
    {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
]


@pytest.mark.parametrize(("coordinates", "mode"), list(itertools.product(COORDINATES, MODES)))
def test_resize(coordinates, mode):
    x, attributes = normal(2, 3, 10, 7), mode | {"coordinate_transformation_mode": coordinates}
    for scales in [[1, 1, 2, 2], [1, 1, 0.7, 1.5]]:
        check(*one_node("Resize", x, None, np.float32(scales), constant=[2], **attributes))
    check(*one_node("Resize", x, None, None, ints(2, 3, 4, 17), **attributes))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_is_the_same_channels_last(mode):
    x = normal(1, 16, 50, 60)
    (want,) = run(*one_node("Resize", x, None, np.float32([1, 1, 2, 1.5]), mode=mode), threads=1)
    model, feed = one_node(
        "Resize", x.transpose(0, 2, 3, 1).copy(), None, np.float32([1, 2, 1.5, 1]), mode=mode
    )
    assert_same(run(model, feed, threads=2), [want.transpose(0, 2, 3, 1)])


def test_many_planes_are_enlarged_a_few_at_a_time():
    check(*one_node("Resize", normal(2, 7, 100, 120), None, np.float32([1, 1, 2, 4]), mode="linear"))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_resizing(mode):
    x = normal(1, 2, 5, 4)
    check(*one_node("Upsample", x, scales=[1.0, 1.0, 2.0, 2.5], mode=mode, opset=7))
    check(*one_node("Upsample", x, np.float32([1, 1, 3, 2]), mode=mode, opset=9))
    check(*one_node("Resize", x, np.float32([1, 1, 0.6, 2]), mode=mode, opset=10))
    check(*one_node("Resize", x, normal(0), normal(0), ints(1, 2, 3, 9), mode=mode, opset=11))


def test_resized_integers_are_rounded_and_saturated():
    x, scales = np.uint8([0, 255, 255, 0, 7]), np.float32([3])
    (wide,) = run(*one_node("Resize", x.astype(np.float32), None, scales, mode="cubic"))
    assert wide.min() < -1 and wide.max() > 256
    check(*one_node("Resize", x, None, scales, mode="cubic"), [wide.round().clip(0, 255).astype(np.uint8)])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align", [0, 1])
def test_grid_sample(mode, padding, align):
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": align}
    check(*one_node("GridSample", normal(2, 3, 5, 4), 2 * normal(2, 6, 7, 2), **attributes))


BOXES = np.float32([[0, 0, 9, 7], [2.5, 1, 2.5, 3], [-4, -3, 30, 5], [6, 5, 3, 2]])


@pytest.mark.parametrize(
    "attributes", [{"opset": 10}, {}, {"mode": "max", "sampling_ratio": 1, "spatial_scale": 0.5}]
)
def test_roi_align(attributes):
    inputs = [normal(2, 3, 8, 10), BOXES[:3], ints(1, 0, 1)]
    check(*one_node("RoiAlign", *inputs, output_height=2, output_width=3, **attributes))


def test_max_roi_pool():
    regions = np.hstack([np.float32([[1], [0], [1], [0]]), BOXES])
    check(*one_node("MaxRoiPool", normal(2, 3, 8, 10), regions, pooled_shape=[2, 3], spatial_scale=0.8))


@pytest.mark.parametrize("limits", [[], [ints(5)], [ints(2**63 - 1), np.float32([0.3]), np.float32([-0.5])]])
def test_suppression(limits):
    check(*one_node("NonMaxSuppression", normal(2, 200, 4), normal(2, 3, 200).round(1), *limits))


def test_suppression_of_thousands_of_boxes_in_groups():
    boxes = normal(1, 3000, 4) + (np.arange(3000, dtype=np.float32) % 7 * 3)[:, None]
    check(*one_node("NonMaxSuppression", boxes, normal(1, 1, 3000), ints(2**62), np.float32([0.5])))


@pytest.mark.parametrize(
    ("op_type", "inputs", "words"),
    [
        ("Resize", [normal(2), None, np.float32([0])], "scale cannot be 0"),
        ("Resize", [normal(0), None, None, ints(2)], "empty axis"),
        ("RoiAlign", [normal(1, 1, 2, 2), BOXES[:1], ints(1)], "in image 1 of 1"),
        ("RoiAlign", [normal(1, 1, 2, 2), BOXES[:1] * 1e30, ints(0)], "limit"),
        ("ImageDecoder", [np.uint8([1, 2, 3])], "cannot be decoded"),
    ],
)
def test_errors(op_type, inputs, words):
    with pytest.raises(Exception, match=words):
        run(*one_node(op_type, *inputs))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("channels", [1, 3])
def test_resizing_divides_long_rows(mode, channels):
    x = normal(1, 2, 36_000 // channels, channels)
    check(*one_node("Resize", x, None, np.float32([1, 2, 2, 1]), mode=mode, constant=[2]))
