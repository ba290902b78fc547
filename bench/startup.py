"""Times start-up beside ONNX Runtime on the zoo: loading and the first run, less one warm run.

`race.py` takes one sample of it, which can vary severalfold. This takes the median of fresh processes, in turns.
"""

import argparse
import time
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from race import ZOO, loader
from scaling import apart

ENGINES = ["sardonyx", "onnxruntime"]


def start_up_ms(engine: str, case: Path, threads: int) -> float:
    feed, load = dict(np.load(case)), loader(engine, threads)
    start = time.perf_counter()
    run = load(str(case.parent / "model.onnx"))
    ends = []
    for _ in range(4):
        run(feed)
        ends.append(time.perf_counter())
    return 1e3 * (ends[0] - start - median(np.diff(ends)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    arguments, ratios = parser.parse_args(), []
    for case in sorted(ZOO.glob("*/[!_]*.npz")):
        rounds = [
            [apart(start_up_ms, engine, case, arguments.threads) for engine in ENGINES]
            for _ in range(arguments.rounds)
        ]
        ours, theirs = np.median(rounds, axis=0)
        ratios.append(ours / theirs)
        print(
            f"{case.parent.name + ':' + case.stem:26}{ours:6.0f} ms against {theirs:6.0f}, {ratios[-1]:.2f}",
            flush=True,
        )
    print(f"geometric mean over {len(ratios)} cases: {geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
