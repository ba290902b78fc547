"""What the Python clients print."""

import json
import os
import statistics
import time
from pathlib import Path

ROUNDS = int(os.environ.get("ROUNDS", "0"))


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(**measures):
    """The median of what each function gives in `ROUNDS` calls; nothing unless that is set."""
    return {
        name: round(statistics.median(own() for _ in range(ROUNDS)), 5)
        for name, own in measures.items()
        if ROUNDS
    }


def report(client, result, timings):
    loaded = sorted(
        {word for word in Path("/proc/self/maps").read_text().split() if "/libonnxruntime.so" in word}
    )
    print(json.dumps({"client": client, "result": result, "timings": timings, "loaded": loaded}))
