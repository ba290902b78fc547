"""Compares `sardonyx optimize` with onnxslim, file to file: `python bench/optimize.py MODEL...`.

It needs `pip install onnxslim`.
"""

import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from sardonyx.models import load, optimize, save


def measure(tool: Callable[[str, str], object], model: str) -> tuple[int, float]:
    """The nodes that `tool` leaves, and the seconds that it takes."""
    with TemporaryDirectory() as folder:
        output, start = str(Path(folder) / "model.onnx"), time.perf_counter()
        tool(model, output)
        seconds = time.perf_counter() - start
        return sum(load(output).operator_counts().values()), seconds


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    slim = import_module("onnxslim").slim
    print("| model | nodes | Sardonyx | onnxslim | Sardonyx, s | onnxslim, s |\n|---|--:|--:|--:|--:|--:|")
    ratio = [0.0, 0.0]
    for model in sys.argv[1:]:
        own, own_time = measure(lambda source, target: save(optimize(source), target), model)
        peer, peer_time = measure(slim, model)
        before = sum(load(model).operator_counts().values())
        print(f"| {model} | {before} | {own} | {peer} | {own_time:.2f} | {peer_time:.2f} |", flush=True)
        ratio = [ratio[0] + peer_time, ratio[1] + own_time]
    print(f"\nonnxslim takes {ratio[0] / ratio[1]:.1f} times as long in all.")


if __name__ == "__main__":
    main()
