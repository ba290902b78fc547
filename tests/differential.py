"""Running one random graph in every way, and comparing the results.

As a program it serves runs through a pipe, since a process keeps to one instruction set.
"""

import functools
import os
import pickle
import random
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
from hostile_graphs import HostileGenerator
from random_graphs import Generator
from support import assert_same, restated, run, session

from sardonyx import Dim, cpu, errors
from sardonyx.shapes import ShapesContext


@functools.cache
def other_instruction_sets(_owner):
    """A server for portable code, and one for each set that is not the best here."""
    names = ["scalar"] + ["avx2"] * cpu.Processor.current().features.has("avx512f")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return [
        subprocess.Popen([sys.executable, __file__], env=os.environ | {"SARDONYX_MAX_ISA": name}, **pipes)
        for name in names
    ]


def send(pipe, message):
    pickle.dump(message, pipe)
    pipe.flush()


def serve():
    while sys.stdin.buffer.peek():
        model, feed = pickle.load(sys.stdin.buffer)
        try:
            send(sys.stdout.buffer, run(model, feed, threads=1))
        except errors.SardonyxError as error:
            send(sys.stdout.buffer, [str(error)])


def assert_close(got, want):
    largest = max(np.abs(np.nan_to_num(output.astype(float))).max(initial=1) for output in want)
    assert_same(got, want, atol=1e-4 * largest)


def assert_inferred_shapes(model, feed, real):
    """`model` has symbolic inputs, and `real` holds each of its values."""
    sizes = {f"{name}_{axis}": size for name, x in feed.items() for axis, size in enumerate(x.shape)}
    (shapes := ShapesContext()).infer_model(model.SerializeToString())
    for name, value in real.items():
        inferred = tuple(dim.evaluate(sizes) if isinstance(dim, Dim) else dim for dim in shapes[name].shape)
        assert (shapes[name].dtype, inferred) == (value.dtype, value.shape), name


def resized(feed, seed):
    """The feed with one size changed wherever it occurs, which the graph may or may not allow."""
    pick = random.Random(seed).choice
    old, new = pick(next(iter(feed.values())).shape), pick([0, 1, 1, 2, 5, 12])
    return {
        name: np.resize(x, [new if size == old else size for size in x.shape]) for name, x in feed.items()
    }


def compare(seed):
    model, feed = (HostileGenerator if seed % 3 == 2 else Generator)(seed).model()
    symbolic, wanted = restated(model, feed, "symbolic")[0], [output.name for output in model.graph.output]
    exposed = restated(model, feed, "symbolic")[0]
    exposed.graph.ClearField("output")
    exposed.graph.output.extend(
        onnx.ValueInfoProto(name=name) for node in model.graph.node for name in node.output
    )
    plain, optimised = session(exposed, optimize=False, threads=1), session(symbolic, threads=1)

    def compare_symbolic(feed):
        values = dict(
            zip((output.name for output in exposed.graph.output), plain.run(None, feed), strict=True)
        )
        assert_inferred_shapes(symbolic, feed, values)
        return [values[name] for name in wanted]

    want = compare_symbolic(feed)
    assert_close(optimised.run(None, feed), want)
    assert_close(concrete := run(model, feed, threads=1), want)
    threaded = run(model, feed, threads=2 + seed % 3)
    assert [x.tobytes() for x in threaded] == [x.tobytes() for x in concrete], "the thread count matters"

    for server in (servers := other_instruction_sets(os.getpid())):
        send(server.stdin, (model, feed))
    portable, *others = [pickle.load(server.stdout) for server in servers]
    for outputs in [concrete, *others]:
        assert_close(outputs, portable)

    # ONNX Runtime refuses many empty tensors, and leaves the results of others unwritten.
    # It also skips some roundings to 16 bits even with optimisation off.
    has_halves = any(weight.data_type == onnx.TensorProto.FLOAT16 for weight in model.graph.initializer)
    if all(x.size for x in feed.values()) and not has_halves:
        assert_close(want, run(model, feed, optimize=False, threads=1, engine=onnxruntime))

    try:
        want = compare_symbolic(feed := resized(feed, seed))
    except errors.InvalidArgument:
        return
    assert_close(optimised.run(None, feed), want)


if __name__ == "__main__":
    serve()
