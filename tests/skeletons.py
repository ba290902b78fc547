"""Exported models without their weights, which are small enough to keep. `bench/architectures.py --store` adds one.

A skeleton is an xz-compressed model whose initializers include its inputs, such as `case 0/x`. A random tensor has no data,
only its mean and deviation in its `doc_string`.
"""

import lzma
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

FOLDER = Path(__file__).parent / "architectures"
CASE = "case "


def without_random_data(tensor):
    """Masks, tables of few values and small constants keep their data."""
    values = numpy_helper.to_array(tensor)
    if values.dtype != np.float32 or len(np.unique(values.ravel()[:4096])) <= 12:
        return numpy_helper.from_array(values, tensor.name)
    moments = f"{values.mean():.2g} {values.std():.2g}"
    return onnx.TensorProto(
        name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, doc_string=moments
    )


def forget_sources(graph):
    """Exporters note the source lines of each node, with their paths."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            forget_sources(attribute.g)


def store(export):
    """Keeps the `model.onnx` and the `.npz` cases in the folder `export`."""
    model = onnx.load(export / "model.onnx")
    tensors = list(model.graph.initializer)
    for case in sorted(export.glob("*.npz")):
        tensors += [
            numpy_helper.from_array(x, f"{CASE}{case.stem}/{name}") for name, x in np.load(case).items()
        ]
    tensors = [without_random_data(tensor) for tensor in tensors]
    model.graph.ClearField("initializer")
    model.graph.initializer.extend(tensors)
    forget_sources(model.graph)
    (FOLDER / f"{export.name}.onnx.xz").write_bytes(lzma.compress(model.SerializeToString()))


def restore(path):
    """The model with seeded random weights, and its feeds."""
    model, rng, feeds = (
        onnx.ModelProto.FromString(lzma.decompress(path.read_bytes())),
        np.random.default_rng(0),
        {},
    )
    for tensor in model.graph.initializer:
        if tensor.doc_string:
            mean, deviation = map(float, tensor.doc_string.split())
            tensor.raw_data = (
                mean + deviation * rng.standard_normal(tuple(tensor.dims), np.float32)
            ).tobytes()
    while model.graph.initializer[-1].name.startswith(CASE):
        tensor = model.graph.initializer.pop()
        case, name = tensor.name.split("/")
        feeds.setdefault(case, {})[name] = numpy_helper.to_array(tensor)
    return model, list(feeds.values())
