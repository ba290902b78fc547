#!/usr/bin/env python3
"""Measures the file format: `files.py inspect [GIB]` or `files.py round-trip`.

inspect     times `sardonyx inspect` on one file of 3 GiB against reading that file, with its peak memory (Linux)
round-trip  loads and saves each model of zoo.py, and compares the bytes
"""

import filecmp
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from zoo import ZOO

from sardonyx.models import Model, Node, load, save

SIDE = 1024

# A child's peak memory starts at its parent's size, so a small process starts the command.
PEAK = """import os, resource, sys
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
os.waitpid(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"""


def field(number: int, length: int) -> bytes:
    """The start of a protobuf field that holds `length` bytes."""
    groups = [length >> shift & 127 for shift in range(0, max(length.bit_length(), 1), 7)]
    return bytes([number << 3 | 2, *(group | 128 for group in groups[:-1]), groups[-1]])


def write_large_model(path: Path, gibibytes: float) -> None:
    """A chain of products whose weights are all in the file, which `onnx` refuses to write above 2 GiB."""
    import onnx

    count, model = round(gibibytes * 2**30 / (4 * SIDE**2)), Model({"": 21})
    model.add_input("x0", np.float32, ["batch", SIDE])
    model.add_output(f"x{count}", np.float32, ["batch", SIDE])
    for layer in range(count):
        model.add_node(Node("MatMul", [f"x{layer}", f"w{layer}"], [f"x{layer + 1}"]))
    proto = onnx.load_from_string(model.SerializeToString())
    graph, weights = proto.graph.SerializeToString(), np.eye(SIDE, dtype=np.float32).tobytes()
    proto.ClearField("graph")
    headers = []
    for layer in range(count):
        tensor = onnx.TensorProto(name=f"w{layer}", dims=[SIDE, SIDE], data_type=onnx.TensorProto.FLOAT)
        header = tensor.SerializeToString() + field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, len(weights))
        headers.append(field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(header) + len(weights)) + header)
    length = len(graph) + sum(len(header) + len(weights) for header in headers)
    with path.open("wb") as file:
        file.write(proto.SerializeToString() + field(onnx.ModelProto.GRAPH_FIELD_NUMBER, length) + graph)
        file.writelines(part for header in headers for part in (header, weights))
        os.fsync(file.fileno())


def seconds(path: Path, work: Callable[[], object], cached: bool) -> float:
    """The best of three times, with the file in the page cache or not."""
    times = []
    for _ in range(3):
        if not cached:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def inspect(folder: Path, gibibytes: str = "3") -> None:
    write_large_model(path := folder / "large.onnx", float(gibibytes))
    command, buffer = ["sardonyx", "inspect", str(path), "--json"], bytearray(1 << 20)

    def read() -> None:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass

    counted = json.loads(subprocess.check_output(command))["weights"]["float32"]["bytes"]
    print(f"a file of {path.stat().st_size / 2**30:.2f} GiB, with {counted / 2**30:.2f} GiB of weights")
    for cached in (False, True):
        reading = seconds(path, read, cached)
        own = seconds(path, lambda: subprocess.check_output(command), cached)
        state = "cached" if cached else "on disk"
        print(
            f"{state:8} read {reading * 1e3:8.1f} ms  inspect {own * 1e3:7.1f} ms  {own / reading:.3f} of it"
        )
    peak = subprocess.run(
        [sys.executable, "-S", "-c", PEAK, *command], capture_output=True, check=True
    ).stderr
    print(f"peak memory {int(peak) / 1024:.1f} MiB")


def round_trip(folder: Path) -> None:
    changed = []
    for model in sorted(ZOO.glob("*/model.onnx")):
        save(load(model, load_external_data=False), saved := folder / "saved.onnx")
        is_same = filecmp.cmp(model, saved, shallow=False)
        print(f"{model.parent.name:16}{'same' if is_same else 'CHANGED'}", flush=True)
        changed += [] if is_same else [model]
        saved.unlink()
    sys.exit(bool(changed))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        match sys.argv[1:]:
            case ["inspect", *size] if len(size) < 2:
                inspect(Path(scratch), *size)
            case ["round-trip"]:
                round_trip(Path(scratch))
            case _:
                sys.exit(__doc__)
