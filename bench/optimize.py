"""Compares `sardonyx optimize` with onnxslim on the models of zoo.py: `optimize.py [MODEL...]`.

Both work file to file. Our result must pass `onnx.checker`, and give the original's outputs in ONNX Runtime.
It needs `pip install onnxslim`.
"""

import io
import os
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from zoo import ZOO

from sardonyx.models import load, optimize, save

# As a share of an output's largest magnitude.
TOLERANCE = 1e-4


def nodes(model: Path) -> int:
    return sum(load(model).operator_counts().values())


def seconds(tool: Callable[[str, str], object], source: Path, target: Path) -> float:
    start = time.perf_counter()
    with redirect_stdout(io.StringIO()):  # onnxslim prints a summary
        tool(str(source), str(target))
    return time.perf_counter() - start


def difference(original: Path, optimised: Path) -> float:
    """How far the outputs are apart on the model's inputs. Both runs draw the same random numbers."""
    ort = import_module("onnxruntime")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    feeds = [dict(np.load(case)) for case in sorted(original.parent.glob("*.npz"))]

    def outputs(model: Path) -> list[np.ndarray]:
        ort.set_seed(0)
        session = ort.InferenceSession(model, options)
        return [np.asarray(x, np.float64) for feed in feeds for x in session.run(None, feed)]

    apart = [
        np.abs(want - got).max(initial=0) / np.abs(want).max(initial=1e-30)
        if want.shape == got.shape
        else np.inf
        for want, got in zip(outputs(original), outputs(optimised), strict=True)
    ]
    return float(np.max(apart))


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    slim = import_module("onnxslim").slim
    print("| model | nodes | Sardonyx | onnxslim | Sardonyx, s | onnxslim, s | outputs differ by |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    totals, failures = np.zeros(2), []
    for name in sys.argv[1:] or sorted(folder.name for folder in ZOO.iterdir()):
        with TemporaryDirectory() as scratch:
            model, own, peer = (
                ZOO / name / "model.onnx",
                Path(scratch, "own.onnx"),
                Path(scratch, "peer.onnx"),
            )
            times = [seconds(lambda a, b: save(optimize(a), b), model, own), seconds(slim, model, peer)]
            onnx.checker.check_model(own)
            counts, apart = [nodes(path) for path in (model, own, peer)], difference(model, own)
        cells = [name, *map(str, counts), *(f"{time:.2f}" for time in times), f"{apart:.1e}"]
        print(f"| {' | '.join(cells)} |", flush=True)
        totals += times
        if counts[1] > counts[2] or not apart <= TOLERANCE:
            failures.append(name)
    print(f"\nonnxslim takes {totals[1] / totals[0]:.1f} times as long in all.")
    if failures:
        sys.exit(f"more nodes than onnxslim leaves, or other outputs: {', '.join(failures)}")


if __name__ == "__main__":
    main()
