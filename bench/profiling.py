"""Measures what profiling costs, and how much of a run the nodes' times account for.

python bench/profiling.py MODEL.onnx INPUTS.npz
"""

import argparse
import time
from statistics import median

import numpy as np

import sardonyx
from sardonyx import cpu, profiling


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("inputs")
    parser.add_argument("--rounds", type=int, default=30)
    arguments = parser.parse_args()
    session, feed = sardonyx.InferenceSession(arguments.model), dict(np.load(arguments.inputs))
    cpu.set_counting(False)

    def plain() -> int:
        """One run after one to warm up, as in a profile."""
        session.run(None, feed)
        start = time.perf_counter_ns()
        session.run(None, feed)
        return time.perf_counter_ns() - start

    before = [plain() for _ in range(arguments.rounds)]
    rounds = [(plain(), profiling.profile(session, feed, runs=1)) for _ in range(arguments.rounds)]
    cost = median(report.wall_time_ns / off for off, report in rounds) - 1
    left = median(off for off, _ in rounds) / median(before) - 1
    covered = median(sum(x["time_ns"] for x in report.nodes) / report.wall_time_ns for _, report in rounds)
    print(f"a run before any profiling  {median(before) / 1e6:.3f} ms")
    print(f"with profiling on           {cost:+.2%}")
    print(f"with it off again           {left:+.2%}")
    print(f"node times, of the run      {covered:.2%}")


if __name__ == "__main__":
    main()
