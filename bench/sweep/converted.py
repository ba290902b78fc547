"""Operators that only ONNX Runtime's own converters write: searches over a decoder, and the blocked layout."""

import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import numpy as np
from op_race import Case

from .operands import f, graph, w

TESTS = Path(__file__).parents[2] / "tests"


def searches(rows: int) -> Iterator[Case]:
    """The tests' decoders are tiny, so these time the search itself."""
    sys.path += [str(TESTS), str(TESTS / "operators")]
    models = import_module("test_search")
    prompts, length = np.array([[1, 2], [2, 1]], np.int32), np.array([12], np.int32)
    beams, one = (np.array([size], np.int32) for size in (4, 1))
    allowed, penalty = models.without_padding(), np.ones(1, np.float32)
    built = {
        "BeamSearch": models.search("BeamSearch", prompts, length, length, beams, one, penalty, penalty),
        "GreedySearch": models.search("GreedySearch", prompts, length, length, None, allowed),
        "Sampling": models.search(
            "Sampling", prompts, length, length, None, allowed, *[None] * 3, one, top_p=0.9
        ),
        "WhisperBeamSearch": models.whisper(models.Draw(rows)),
    }
    for name, (model, feed) in built.items():
        yield Case(f"com.microsoft.{name}", model.SerializeToString(), feed)


def blocked(rows: int) -> Iterator[Case]:
    """Each layer after a convolution, as ONNX Runtime saves it once optimised."""
    onnxruntime, weights = import_module("onnxruntime"), w(64, 64, 1, 1)
    window = "<kernel_shape = [3, 3], strides = [2, 2]>"
    layers = {op: f"y = {op}(c)" for op in ("GlobalAveragePool", "GlobalMaxPool")}
    layers |= {op: f"y = {op}{window}(c)" for op in ("AveragePool", "MaxPool")}
    layers["Conv"] = "y = Relu(c)"
    layers["Upsample"] = """s = Constant<value = float[4] {1, 1, 2, 2}>()
        y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(c, "", s)"""
    for name, layer in layers.items():
        case = graph(name, f"c = Conv(x, w) {layer}", x=f(1, 64, rows // 8, 64), w=weights)
        with tempfile.TemporaryDirectory() as folder:
            options = onnxruntime.SessionOptions()
            options.optimized_model_filepath, options.log_severity_level = f"{folder}/model.onnx", 4
            onnxruntime.InferenceSession(case.model, options)
            yield Case(f"com.microsoft.nchwc.{name}", Path(folder, "model.onnx").read_bytes(), case.feed)
