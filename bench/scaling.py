"""Checks how time and memory grow, on the zoo's models. The exit status is 1 if a limit is broken.

`batch`: ten times the batch costs at most eleven times the time, and the memory beyond the loaded model.
`shapes`: runs of MiniLM at random shapes end with no more memory than the largest alone takes.
Each figure comes from a process of its own.
"""

import argparse
import multiprocessing
import sys
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
from race import ZOO, loader, memory_mib

CASES = ["minilm:8x128", "resnet50:1x224", "mobilenet_v3:1x224", "ocr_detector:480x640", "forest:1797rows"]


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def batch_cost(case: str, factor: int, threads: int, runs: int) -> tuple[float, float]:
    """The milliseconds of a warm run, and the MiB that runs add to the loaded model."""
    model, _, name = case.partition(":")
    feed = {key: np.concatenate([x] * factor) for key, x in np.load(ZOO / model / f"{name}.npz").items()}
    run = loader("sardonyx", threads)(str(ZOO / model / "model.onnx"))
    with open("/proc/self/clear_refs", "w") as peak:
        peak.write("5")  # forgets the peak of loading
    loaded, times = memory_mib("VmRSS"), []
    for _ in range(1 + runs):
        start = time.perf_counter()
        run(feed)
        times.append(time.perf_counter() - start)
    return 1e3 * median(times[1:]), memory_mib("VmHWM") - loaded


def memory_after(shapes: list[tuple[int, int]], threads: int) -> tuple[float, float]:
    """The MiB that MiniLM and its runs add to the process: in the end, and at the peak."""
    load, random = loader("sardonyx", threads), np.random.default_rng(0)
    before = memory_mib("VmRSS")
    run = load(str(ZOO / "minilm" / "model.onnx"))
    for shape in shapes:
        ids = random.integers(1000, 20000, shape)
        run({"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids})
    return memory_mib("VmRSS") - before, memory_mib("VmHWM") - before


def batch(arguments: argparse.Namespace) -> bool:
    growths = []
    for case in arguments.cases:
        one, ten = (apart(batch_cost, case, factor, arguments.threads, arguments.runs) for factor in (1, 10))
        growths += [slower := ten[0] / one[0], larger := ten[1] / one[1]]
        print(
            f"{case:22} {one[0]:8.1f} to {ten[0]:8.1f} ms, {slower:4.1f}x"
            f"   {one[1]:6.1f} to {ten[1]:6.1f} MiB, {larger:4.1f}x"
        )
    return max(growths) <= 11


def shapes(arguments: argparse.Namespace) -> bool:
    largest = (arguments.batch, arguments.length)
    # Even on a logarithmic scale, as the sizes of real requests are more nearly. The largest is among them.
    drawn = np.rint(np.power(largest, np.random.default_rng(0).random((arguments.runs, 2)))).astype(int)
    drawn[len(drawn) // 2] = largest
    _, alone = apart(memory_after, [largest], arguments.threads)
    end, peak = apart(memory_after, drawn.tolist(), arguments.threads)
    print(f"{largest[0]}x{largest[1]} alone peaks at {alone:.0f} MiB")
    print(f"{arguments.runs} runs end at {end:.0f} MiB, after a peak of {peak:.0f} MiB")
    return bool(end <= alone)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--threads", type=int, default=2)
    checks = parser.add_subparsers(required=True)
    (first := checks.add_parser("batch")).set_defaults(check=batch)
    first.add_argument("cases", nargs="*", default=CASES, metavar="MODEL:CASE")
    first.add_argument("--runs", type=int, default=7)
    (second := checks.add_parser("shapes")).set_defaults(check=shapes)
    second.add_argument("--runs", type=int, default=1000)
    second.add_argument("--batch", type=int, default=32)
    second.add_argument("--length", type=int, default=512)
    arguments = parser.parse_args()
    sys.exit(not arguments.check(arguments))


if __name__ == "__main__":
    main()
