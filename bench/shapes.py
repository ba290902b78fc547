#!/usr/bin/env python3
"""Measures the shape tools: `shapes.py zoo|scaling|memory`.

zoo      times file-to-file inference on each model of zoo.py, against the symbolic tools that are installed
scaling  times it on graphs of 1,000 to 100,000 nodes
memory   compares forecasts with the growth of a process that makes the run (Linux only)
"""

import contextlib
import math
import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from zoo import ZOO

import sardonyx
from sardonyx.shape_inference import infer_shapes_path
from sardonyx.shapes import forecast

Inference = Callable[[str, str], object]


def peers() -> dict[str, Inference]:
    found: dict[str, Inference] = {}
    with contextlib.suppress(ImportError):
        ort = import_module("onnxruntime.tools.symbolic_shape_infer").SymbolicShapeInference
        found["onnxruntime"] = lambda a, b: onnx.save(ort.infer_shapes(onnx.load(a), auto_merge=True), b)
    with contextlib.suppress(ImportError):
        ir, tool = import_module("onnx_ir"), import_module("onnx_shape_inference")
        found["onnx_shape_inference"] = lambda a, b: ir.save(tool.infer_symbolic_shapes(ir.load(a)), b)
    return found


def seconds(infer: Inference, repeats: int) -> float:
    """The best time from `in.onnx` to `out.onnx`; NaN if the tool fails."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        try:
            infer("in.onnx", "out.onnx")
        except Exception as error:  # noqa: BLE001 - each tool fails in its own way
            print(f"  failed: {str(error)[:100]}", file=sys.stderr)
            return math.nan
        times.append(time.perf_counter() - start)
    return min(times)


def zoo() -> None:
    others = peers()
    for folder in sorted(ZOO.iterdir()):
        Path("weights").unlink(missing_ok=True)
        model = onnx.load(folder / "model.onnx")
        del model.graph.value_info[:]
        onnx.save(model, "in.onnx", save_as_external_data=True, location="weights", size_threshold=8192)
        ours = seconds(infer_shapes_path, 3)
        ratios = "".join(f"  {name} {seconds(infer, 1) / ours:6.1f}x" for name, infer in others.items())
        print(f"{folder.name:16}{ours * 1e3:9.1f} ms{ratios}", flush=True)


def chain(node_count: int) -> onnx.ModelProto:
    """Blocks that split and merge heads by computed shapes, as exported transformers do."""
    nodes = []
    for block in range(node_count // 5):
        x, sizes, split, heads, active = (f"{name}{block}" for name in ["x", "s", "t", "h", "a"])
        nodes += [
            helper.make_node("Shape", [x], [sizes], end=2),
            helper.make_node("Concat", [sizes, "heads"], [split], axis=0),
            helper.make_node("Reshape", [x, split], [heads]),
            helper.make_node("Softmax", [heads], [active]),
            helper.make_node("Reshape", [active, "merged"], [f"x{block + 1}"]),
        ]
    constants = {"heads": [4, 16], "merged": [0, 0, -1]}
    graph = helper.make_graph(
        nodes,
        "chain",
        [helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, ["batch", "seq", 64])],
        [onnx.ValueInfoProto(name=nodes[-1].output[0])],
        [numpy_helper.from_array(np.array(values, np.int64), name) for name, values in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def scaling() -> None:
    for node_count in [1_000, 10_000, 100_000]:
        onnx.save(chain(node_count), "in.onnx")
        elapsed = seconds(infer_shapes_path, 3)
        print(f"{node_count:7} nodes {elapsed * 1e3:9.1f} ms {elapsed / node_count * 1e6:6.1f} µs per node")


def resident(field: str) -> int:
    return 1024 * int(re.findall(field + r":\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(name: str, shape: tuple[int, ...]) -> str:
    graph = onnx.load(ZOO / name / "model.onnx").graph
    generator = np.random.default_rng(0)
    feed, dims = {}, {}
    for declared in graph.input:
        tensor = declared.type.tensor_type
        values = generator.integers(0, 30_000 if declared.name == "input_ids" else 2, shape)
        feed[declared.name] = values.astype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        dims |= {dim.dim_param: n for dim, n in zip(tensor.shape.dim, shape, strict=True) if dim.dim_param}
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = resident("VmRSS")
    session = sardonyx.InferenceSession(ZOO / name / "model.onnx")
    session.run(None, feed)
    growth, peak = resident("VmHWM") - before, forecast(session, dims).peak_bytes
    return f"{name:10} forecast {peak / 2**20:7.1f} MiB  measured {growth / 2**20:7.1f} MiB  {peak / growth - 1:+.1%}"


def memory() -> None:
    for name, shape in [("minilm", (32, 512)), ("resnet50", (16, 3, 224, 224))]:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh_process:
            print(fresh_process.submit(measure, name, shape).result(), flush=True)


if __name__ == "__main__":
    if not (chosen := [part for part in (zoo, scaling, memory) if sys.argv[1:] == [part.__name__]]):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        chosen[0]()
