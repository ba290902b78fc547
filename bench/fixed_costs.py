"""Times what does not grow with a model, beside ONNX Runtime: the import, and a run of one node.

`cargo bench -p sardonyx --bench one_node` times that run from Rust.
"""

import argparse
import os
import subprocess
import sys
import timeit
from importlib import import_module
from statistics import median

import numpy as np
from onnx import TensorProto, helper

ENGINES = ["sardonyx", "onnxruntime"]
TIMED_IMPORT = "import time; {}; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"


def import_seconds(engine: str, before: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", TIMED_IMPORT.format(before, engine)]))


def one_node(engine: str) -> timeit.Timer:
    node = helper.make_node("Relu", ["x"], ["y"])
    x, y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n"])] for name in "xy")
    graph = helper.make_graph([node], "one node", x, y)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    session, feed = import_module(engine).InferenceSession(model.SerializeToString()), {"x": np.ones(4, "f")}
    return timeit.Timer("run(None, feed)", globals={"run": session.run, "feed": feed})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    rounds = parser.parse_args().rounds
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    timers = {engine: one_node(engine) for engine in ENGINES}
    figures = {
        "import, ms": lambda engine: 1e3 * import_seconds(engine, "pass"),
        "import after NumPy, ms": lambda engine: 1e3 * import_seconds(engine, "import numpy"),
        "one node from Python, µs": lambda engine: 1e6 * timers[engine].timeit(5000) / 5000,
    }
    print(f"{'':26}", *(f"{engine:>12}" for engine in ENGINES))
    for label, measure in figures.items():
        turns = [[measure(engine) for engine in ENGINES] for _ in range(rounds)]
        print(f"{label:26}", *(f"{median(times):12.2f}" for times in zip(*turns, strict=True)))


if __name__ == "__main__":
    main()
