"""Measures what a server meets, on the zoo's models.

`callers`: throughput and tail latency of threads that embed short texts with MiniLM, beside ONNX Runtime.
`workers`: the memory (PSS) that separately started processes hold for one model, with the cache and without.
`burst`: the memory that is left a second after a burst of concurrent runs.
`sessions`: how many sessions, each run once, fit under a limit on address space.
Each figure comes from processes of its own.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from race import ZOO, loader, memory_mib
from scaling import apart

ENGINES = ["sardonyx", "onnxruntime"]


def open_case(case: str) -> tuple[str, dict[str, np.ndarray]]:
    model, _, name = case.partition(":")
    return str(ZOO / model / "model.onnx"), dict(np.load(ZOO / model / f"{name}.npz"))


def serve_texts(engine: str, sessions: int, arguments: argparse.Namespace) -> tuple[float, float, float]:
    """Runs a second, and the milliseconds of the median and the 99th percentile."""
    load, random = loader(engine, arguments.threads), np.random.default_rng(0)
    runs = [load(str(ZOO / "minilm" / "model.onnx")) for _ in range(sessions)]
    texts = [random.integers(1000, 20000, (1, length)) for length in random.integers(8, 33, 100)]
    feeds = [{"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": 0 * x} for x in texts]

    def call(caller: int, until: float) -> list[float]:
        times: list[float] = []
        while (start := time.perf_counter()) < until:
            runs[caller % sessions](feeds[(len(times) + 25 * caller) % len(feeds)])
            times.append(time.perf_counter() - start)
        return times

    with ThreadPoolExecutor(count := arguments.callers) as pool:
        for seconds in (0.5, arguments.seconds):  # the first warms up
            start = time.perf_counter()
            times = np.concatenate(list(pool.map(call, range(count), [start + seconds] * count)))
    median, tail = 1e3 * np.percentile(times, [50, 99])
    return len(times) / (time.perf_counter() - start), median, tail


def callers(arguments: argparse.Namespace) -> None:
    for sessions in (1, arguments.callers):
        rounds = [
            [apart(serve_texts, x, sessions, arguments) for x in ENGINES] for _ in range(arguments.rounds)
        ]
        figures = np.median(rounds, axis=0)
        print(f"{arguments.callers} callers on {sessions} session(s): {figures[0, 0] / figures[1, 0]:.2f}x")
        for engine, (rate, median, tail) in zip(ENGINES, figures, strict=True):
            print(f"  {engine:12}{rate:7.0f} runs/s, p50 {median:6.1f} ms, p99 {tail:6.1f} ms", flush=True)


def hold_model(pipe: Connection, case: str, threads: int) -> None:
    """Reports when it is ready to load the model and when it has run it, and waits for an answer each time."""
    load, (model, feed) = loader("sardonyx", threads), open_case(case)
    pipe.send(None)
    pipe.recv()
    run = load(model)
    for _ in range(3):
        run(feed)
    pipe.send(None)
    pipe.recv()


def model_pss_mib(count: int, case: str, threads: int) -> float:
    """What loading and running the model adds to the PSS of `count` processes together."""
    pipes, spawn = [multiprocessing.Pipe() for _ in range(count)], multiprocessing.get_context("spawn")
    processes = [spawn.Process(target=hold_model, args=(theirs, case, threads)) for _, theirs in pipes]
    totals = []
    for process, (_, theirs) in zip(processes, pipes, strict=True):
        process.start()
        theirs.close()
    for _ in ("before", "after"):
        for ours, _ in pipes:
            ours.recv()
        reports = [Path(f"/proc/{process.pid}/smaps_rollup").read_text() for process in processes]
        totals.append(sum(int(report.partition("Pss:")[2].split()[0]) for report in reports) / 1024)
        for ours, _ in pipes:
            ours.send(None)
    for process in processes:
        process.join()
    return totals[1] - totals[0]


def workers(arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(dir=ZOO.parent) as folder:
        for label, cache in [("no cache", ""), ("cold cache", folder), ("warm cache", folder)]:
            os.environ["SARDONYX_CACHE"] = cache
            many, one = (
                model_pss_mib(count, arguments.case, arguments.threads) for count in (arguments.count, 1)
            )
            print(
                f"{label:11} {arguments.count} workers hold {many:5.0f} MiB, one {one:4.0f}: {many / one:.2f}x"
            )


def memory_around_burst(arguments: argparse.Namespace) -> list[float]:
    """The MiB that the model adds after one run, right after a burst, and a second later."""
    load, (model, feed) = loader("sardonyx", arguments.threads), open_case(arguments.case)
    before, run, together = memory_mib("VmRSS"), load(model), threading.Barrier(arguments.count)

    def call(_: int) -> None:
        together.wait()
        run(feed)

    run(feed)
    held = [memory_mib("VmRSS")]
    with ThreadPoolExecutor(arguments.count) as pool:
        list(pool.map(call, range(arguments.count)))
    held.append(memory_mib("VmRSS"))
    time.sleep(1)
    return [mib - before for mib in [*held, memory_mib("VmRSS")]]


def burst(arguments: argparse.Namespace) -> None:
    one, peak, after = apart(memory_around_burst, arguments)
    print(
        f"{one:.0f} MiB after one run, {peak:.0f} after {arguments.count} at once, {after:.0f} a second later"
    )


def count_sessions(pipe: Connection, engine: str, arguments: argparse.Namespace) -> None:
    """Reports each session that fits, since an engine may end the process at the first that does not."""
    load, (model, feed), kept = loader(engine, arguments.threads), open_case(arguments.case), []
    resource.setrlimit(resource.RLIMIT_AS, (arguments.mib << 20,) * 2)
    try:
        while True:
            kept.append(load(model))
            kept[-1](feed)
            pipe.send(None)
    except Exception as error:  # noqa: BLE001 - each engine has an error of its own for this
        pipe.send(str(error))


def sessions(arguments: argparse.Namespace) -> None:
    for engine in ENGINES:
        (ours, theirs), count = multiprocessing.Pipe(), 0
        process = multiprocessing.get_context("spawn").Process(
            target=count_sessions, args=(theirs, engine, arguments)
        )
        process.start()
        theirs.close()
        try:
            while (ending := ours.recv()) is None:
                count += 1
        except EOFError:
            ending = "the process ended"
        process.join()
        print(f"{engine:12}{count:4} sessions, then {ending[-70:]!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--threads", type=int, default=2)
    checks = parser.add_subparsers(required=True)
    for check, defaults in [
        (callers, {"callers": 4, "seconds": 3.0, "rounds": 3}),
        (workers, {"case": "vit:1x224", "count": 4}),
        (burst, {"case": "ocr_detector:480x640", "count": 12}),
        (sessions, {"case": "mobilenet_v3:1x224", "mib": 1024}),
    ]:
        (own := checks.add_parser(check.__name__)).set_defaults(check=check)
        for name, default in defaults.items():
            own.add_argument(f"--{name}", type=type(default), default=default)
    arguments = parser.parse_args()
    arguments.check(arguments)


if __name__ == "__main__":
    main()
