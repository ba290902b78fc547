"""Times start-up beside ONNX Runtime on the zoo: loading and the first run, less one warm run.

`race.py` takes one sample of it, which can vary severalfold. This takes the median of fresh processes, in turns.
With `--cache`, Sardonyx starts from a warm cache of packed weights, in a temporary folder.
"""

import argparse
import os
import tempfile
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
    ends = [time.perf_counter()]
    for _ in range(4):
        run(feed)
        ends.append(time.perf_counter())
    first, *warm = np.diff(ends)
    # On a busy machine the first run can be the quickest, which must not count against the load.
    return 1e3 * (ends[0] - start + max(0.0, first - median(warm)))


def compare(cases: list[Path], threads: int, count: int, *, warm: bool) -> None:
    ratios = []
    for case in cases:
        if warm:
            apart(start_up_ms, "sardonyx", case, threads)
        rounds = [[apart(start_up_ms, engine, case, threads) for engine in ENGINES] for _ in range(count)]
        ours, theirs = np.median(rounds, axis=0)
        ratios.append(ours / theirs)
        print(
            f"{case.parent.name + ':' + case.stem:26}{ours:7.1f} ms against {theirs:7.1f}, {ratios[-1]:.2f}",
            flush=True,
        )
    print(f"geometric mean over {len(ratios)} cases: {geometric_mean(ratios):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["*"], metavar="MODEL")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cache", action="store_true")
    arguments = parser.parse_args()
    cases = sorted(case for model in arguments.models for case in ZOO.glob(f"{model}/[!_]*.npz"))
    # Beside the zoo, since the usual temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=ZOO.parent) as folder:
        os.environ["SARDONYX_CACHE"] = folder if arguments.cache else ""
        compare(cases, arguments.threads, arguments.rounds, warm=arguments.cache)


if __name__ == "__main__":
    main()
