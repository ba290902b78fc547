"""The ONNX standard's own tests, each with concrete shapes, with symbolic ones, and folded."""

import re
import warnings
from importlib import import_module

import numpy as np
import onnx
import pytest
from support import WAYS, assert_same, restated, run

from sardonyx import Context, Dim
from sardonyx.checker import check_model
from sardonyx.models import as_model
from sardonyx.shapes import ShapesContext

# Each case that is known to fail, with the reason. One that starts to pass fails until it is removed.
KNOWN_FAILURES = {
    r"test_bernoulli(_double|_seed)?(_expanded)?|test_training_dropout(_default)?(_mask)?": (
        "the expected values come from NumPy's random numbers"
    ),
    r"test_gradient_of_add(_and_mul)?": "Gradient is not implemented",
    r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?": (
        "the expansion computes log(1 + tiny), which rounds to 0; in float16 it does so only when folded"
    ),
    r"test_image_decoder_decode_jpeg2k_rgb": "there is no JPEG 2000 decoder",
    r"test_attention_4d_causal_fp16_expanded": (
        "the expected values round to float16 inside Softmax, and the tolerance is one unit in the last place"
    ),
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "the expected values count what overhangs the padding, which ONNX Runtime does not"
    ),
}


def standard_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = import_module("onnx.backend.test.case.node").collect_testcases(None)
        cases += import_module("onnx.backend.test.case.model").collect_testcases()
    for case in (case for case in cases if case.model is not None):
        reasons = [reason for pattern, reason in KNOWN_FAILURES.items() if re.fullmatch(pattern, case.name)]
        marks = [pytest.mark.xfail(reason=reason, strict=True) for reason in reasons]
        yield pytest.param(case, id=case.name, marks=marks)


def native(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return [native(item) for item in value]
    return value if value is None or isinstance(value, dict) else np.asarray(value)


CASES = list(standard_cases())


@pytest.mark.parametrize("case", CASES)
def test_standard(case):
    for inputs, outputs in case.data_sets:
        feed = {declared.name: native(x) for declared, x in zip(case.model.graph.input, inputs, strict=False)}
        for way in WAYS:
            for got, want in zip(run(case.model, feed, way), native(list(outputs)), strict=True):
                # The standard's own runner allows bfloat16 two units in the last place.
                is_bfloat16 = isinstance(want, np.ndarray) and want.dtype.name == "bfloat16"
                assert_same(got, want, max(case.rtol, 2**-6) if is_bfloat16 else case.rtol, case.atol)


def test_every_model_is_saved_byte_for_byte():
    files = {case.id: case.values[0].model.SerializeToString() for case in CASES}
    assert len(files) > 1500
    assert [name for name, file in files.items() if as_model(file).SerializeToString() != file] == []


def test_no_model_has_a_problem_that_a_full_check_finds():
    context = Context()
    for case in (case for case in CASES if "gradient_of" not in case.id):
        check_model(case.values[0].model, full_check=True, context=context)


def check_inferred(descriptor, real, sizes):
    """Whatever is inferred must be true. A symbol for a size that depends on the data takes the real one."""
    if descriptor.kind == "sequence" and descriptor.length is not None:
        check_sizes([descriptor.length], [len(real)], sizes)
    items = {"tensor": [real], "sequence": real}.get(descriptor.kind, [])
    for item in (item for item in items if isinstance(item, np.ndarray)):
        if descriptor.dtype is not None and item.dtype.kind not in "SU":
            assert descriptor.dtype == item.dtype
        if descriptor.shape is not None:
            check_sizes(descriptor.shape, item.shape, sizes)


def check_sizes(dims, real, sizes):
    for dim, size in zip(dims, real, strict=True):
        if isinstance(dim, Dim) and str(dim).isidentifier():
            sizes.setdefault(str(dim), size)
        assert (dim.evaluate(sizes) if isinstance(dim, Dim) else dim) in (size, None)


# A case whose values are known to differ must still have the right shapes, unless its operator is missing.
@pytest.mark.parametrize(
    "case", [x if "gradient_of" in x.id else pytest.param(*x.values, id=x.id) for x in CASES]
)
def test_inferred_shapes_are_the_real_ones(case):
    for inputs, outputs in case.data_sets:
        feed = {declared.name: native(x) for declared, x in zip(case.model.graph.input, inputs, strict=False)}
        arrays = {name: x for name, x in feed.items() if isinstance(x, np.ndarray)}
        for way in WAYS:
            sizes = {
                f"{name}_{axis}": size for name, x in arrays.items() for axis, size in enumerate(x.shape)
            }
            shapes = ShapesContext()
            shapes.infer_model(restated(case.model, feed, way)[0])
            assert shapes.skipped() == []
            for declared, real in zip(case.model.graph.output, native(list(outputs)), strict=True):
                check_inferred(shapes[declared.name], real, sizes)
