#!/usr/bin/env python3
"""Tries to break Sardonyx, and measures how it shares a machine: `stress.py [CHECK[=COUNT]...]`.

By default it makes every check but `graphs`. `overruns` and the last three are timed, so they need a release build and a
quiet machine. The exit status is 1 unless every check meets its target.
"""

import contextlib
import multiprocessing
import os
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime's wheels report usage by default
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's threads would count as ours
sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import numpy as np
from isolation import faults
from race import ZOO
from serving import serve

import sardonyx

CORES = len(os.sched_getaffinity(0))


def on_every_core(work, count):
    """Calls `work` on each seed below `count`, and prints the faults."""
    forking = multiprocessing.get_context("fork")
    results = forking.SimpleQueue()
    share = lambda core: results.put(faults(work, range(core, count, CORES)))
    for core in range(CORES):
        forking.Process(target=share, args=[core]).start()
    found = {seed: fault for _ in range(CORES) for seed, fault in results.get().items()}
    for seed, fault in sorted(found.items()):
        print(f"seed {seed}: {fault}", file=sys.stderr)
    return not found, f"{len(found)} faults in {count}"


def mutants(count=20_000):
    from mutations import all_examples, by_operator, exercise

    with contextlib.redirect_stdout(sys.stderr):
        groups = by_operator(all_examples())
    return on_every_core(lambda seed: exercise(seed, groups), count)


def overruns(count=20_000):
    from inflation import keep_limits
    from mutations import all_examples, by_operator

    with contextlib.redirect_stdout(sys.stderr):
        groups = by_operator(all_examples())
    return on_every_core(lambda seed: keep_limits(seed, groups), count)


def graphs(count=50_000):
    from differential import compare

    return on_every_core(compare, count)


def threads(count=10_000):
    outcomes, resident = serve(ZOO / "minilm" / "model.onnx", count)
    early, late = resident[2] / 2**20, resident[-1] / 2**20
    return "wrong" not in outcomes and late < 1.05 * early, (
        f"{dict(outcomes)}; resident {early:.0f} MiB after three tenths, {late:.0f} MiB at the end"
    )


def workload(case, threads=0):
    """A warm session's run on one of the zoo's cases."""
    options, feed = sardonyx.SessionOptions(), dict(np.load(case))
    options.intra_op_num_threads = threads
    session = sardonyx.InferenceSession(case.parent / "model.onnx", options)
    session.run(None, feed)
    return lambda limits=None: session.run(None, feed, limits)


def seconds(work, clock=time.perf_counter):
    start = clock()
    work()
    return clock() - start


def cancellation(count=10):
    """The longest wait from `terminate` to the return, at moments spread over each run."""
    delays = []
    for case in sorted(ZOO.glob("*/[!_]*.npz")):
        whole = seconds(run := workload(case))
        for moment in range(count):
            limits, asked = sardonyx.RunOptions(), []

            def terminate(limits=limits, asked=asked):
                asked.append(time.perf_counter())
                limits.terminate = True

            (timer := threading.Timer(whole * (moment + 0.5) / count, terminate)).start()
            try:
                run(limits)
            except sardonyx.errors.Fail:
                assert asked
            if asked:
                delays.append((time.perf_counter() - asked[0], f"{case.parent.name}:{case.stem}"))
            timer.join()
    worst, where = max(delays)
    return worst <= 0.05, f"at most {worst * 1000:.1f} ms, on {where}, in {len(delays)} cancellations"


def idle(count=10):
    """The processor time of ten requests a second, over that of the same runs back to back, round by round."""
    run = workload(ZOO / "minilm" / "1x16.npz")
    cost = lambda pause: seconds(
        lambda: [(run(), pause and time.sleep(pause)) for _ in range(10)], time.process_time
    )
    rounds = [(cost(0.1), cost(0)) for _ in range(count)]
    ratio = statistics.median(paced / alone for paced, alone in rounds)
    paced, alone = (100 * statistics.median(costs) for costs in zip(*rounds, strict=True))
    return ratio <= 1.3, f"{ratio:.2f} times: {paced:.2f} ms a run against {alone:.2f} ms"


def contention(count=5):
    """The default's time over one thread's, with a busy process on every core."""

    def pace(run):
        runs, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < 1:
            runs += bool(run())
        return elapsed / runs

    cases = [ZOO / "minilm" / "1x16.npz", ZOO / "minilm" / "8x128.npz", min(ZOO.glob("resnet50/[!_]*.npz"))]
    pairs = {f"{case.parent.name}:{case.stem}": (workload(case), workload(case, threads=1)) for case in cases}
    spin = "import os, sys; os.sched_setaffinity(0, [int(sys.argv[1])])\nwhile os.getppid() == int(sys.argv[2]): sum(range(99999))"
    busy = [
        subprocess.Popen([sys.executable, "-c", spin, str(core), str(os.getpid())])
        for core in os.sched_getaffinity(0)
    ]
    try:
        ratios = {
            name: statistics.median(pace(default) / pace(one) for _ in range(count))
            for name, (default, one) in pairs.items()
        }
    finally:
        for process in busy:
            process.kill()
            process.wait()
    return max(ratios.values()) <= 1.3, ", ".join(
        f"{ratio:.2f} times on {name}" for name, ratio in ratios.items()
    )


def main():
    checks = {
        check.__name__: check
        for check in [mutants, overruns, graphs, threads, cancellation, idle, contention]
    }
    asked = [
        argument.partition("=") for argument in sys.argv[1:] or [name for name in checks if name != "graphs"]
    ]
    if any(name not in checks for name, _, _ in asked):
        sys.exit(f"{__doc__}\nThe checks are {', '.join(checks)}.")
    all_met = True
    for name, _, count in asked:
        met, figures = checks[name](*[int(count)] if count else [])
        print(f"{name:13}{'ok    ' if met else 'MISSED'}  {figures}", flush=True)
        all_met &= met
    sys.exit(not all_met)


if __name__ == "__main__":
    main()
