"""However little memory is left, work ends in a result or an error, and the process goes on working.

Each case wants more than the least of `ROOMS`, through something other than a numeric tensor.
"""

import io
import resource

import numpy as np
import onnx
import pytest
from isolation import faults, status_bytes
from onnx.helper import make_node
from PIL import Image
from support import assert_same, body, ints, make_model, ml, normal, one_node, session

import sardonyx
from sardonyx import checker, errors, models
from sardonyx.shapes import ShapesContext

ROOMS = [mebibytes << 20 for mebibytes in (8, 40, 60, 100)]
MANY = 1 << 22


def is_refused(work, room):
    """Whether `work` runs out of memory when the process may grow by `room` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (status_bytes("VmSize") + room, limits[1]))
    try:
        work()
    except MemoryError:
        return True
    except errors.SardonyxError as error:
        assert "out of memory" in str(error)
        return True
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    return False


def survives(prepare):
    """Calls what `prepare` returns with each room in turn, in a process of its own."""

    def sweep(_):
        work, ballast = prepare(), []
        # What earlier tests left free on the heap would add to the room.
        assert is_refused(lambda: ballast.extend(iter(lambda: bytearray(1 << 16), None)), 0)
        refusals = [is_refused(work, room) for room in ROOMS]
        assert refusals[0]
        model, feed = one_node("Neg", x := normal(3))
        assert_same(session(model).run(None, feed), [-x])

    found = faults(sweep, [0], seconds=120)
    assert not found, found[0]


def texts(count, length=20_000):
    return np.array(["x" * length] * count, object)


def chained(*nodes, **feed):
    return make_model(nodes, feed, ["y"]), feed


def stacking():
    inner = body([make_node("Identity", ["go"], ["same"])], ["i", "go"], ["same", "i"])
    return chained(make_node("Loop", ["", "c"], ["y"], body=inner), c=np.array(True))


def split(*nodes):
    return chained(make_node("SplitToSequence", ["x"], ["s"]), *nodes, x=normal(MANY // 16))


def image():
    Image.new("RGB", (4000, 4000)).save(file := io.BytesIO(), "PNG")
    return one_node("ImageDecoder", np.frombuffer(file.getvalue(), np.uint8), pixel_format="Grayscale")


def resized(mode):
    return one_node("Resize", normal(1, 2), None, None, ints(1, MANY), mode=mode)


RUNS = {
    "text in and out": lambda: one_node("Identity", texts(4000)),
    "many short texts": lambda: one_node("Expand", texts(1, 2), ints(MANY // 4)),
    "tiled text": lambda: one_node("Tile", texts(1), ints(10_000)),
    "gathered text": lambda: one_node("Gather", texts(1), np.zeros(10_000, np.int64)),
    "padded text": lambda: one_node("Pad", texts(1), ints(0, 10_000), mode="edge"),
    "chosen text": lambda: one_node("Where", np.ones(10_000, bool), texts(1), texts(1)),
    "joined text": lambda: one_node("StringConcat", texts(100), texts(50)[:, None]),
    "split text": lambda: one_node("StringSplit", texts(1, MANY // 2), delimiter="x", outputs=2),
    "normalised text": lambda: one_node("StringNormalizer", texts(2000), case_change_action="UPPER"),
    "printed numbers": lambda: one_node("Cast", np.arange(MANY // 4), to=onnx.TensorProto.STRING),
    "labels": lambda: ml(
        "LabelEncoder", np.zeros(10_000, np.int64), keys_int64s=[0], values_strings=list(texts(1))
    ),
    "maps": lambda: ml("ZipMap", normal(MANY // 16, 2), classlabels_int64s=[0, 1]),
    "stacked trips": stacking,
    "sequence out": lambda: split(make_node("SequenceErase", ["s"], ["y"])),
    "sequence joined": lambda: split(make_node("ConcatFromSequence", ["s"], ["y"], axis=0)),
    "unique": lambda: one_node("Unique", np.zeros(MANY, np.uint8)),
    "top": lambda: one_node("TopK", np.zeros(MANY, np.uint8), ints(MANY // 2), outputs=2),
    "suppression": lambda: one_node("NonMaxSuppression", normal(1, MANY, 4), normal(1, 1, MANY), ints(1)),
    "nearest": lambda: resized("nearest"),
    "cubic": lambda: resized("cubic"),
    "prime transform": lambda: one_node("DFT", normal(1, 1_000_003, 1)),
    "image": image,
}


@pytest.mark.parametrize("case", RUNS)
def test_running_without_memory(case):
    def prepare():
        model, feed = RUNS[case]()
        loaded = session(model, threads=2)
        return lambda: loaded.run(None, feed)

    survives(prepare)


def long_chain():
    count = 20_000
    nodes = [make_node("Softmax", [f"v{index}"], [f"v{index + 1}"]) for index in range(count)]
    return make_model(nodes, {"v0": normal(2)}, [f"v{count}"])


MODELS = {
    "nodes": long_chain,
    "keys": lambda: ml("LabelEncoder", ints(0), keys_int64s=range(MANY // 4), values_int64s=range(MANY // 4))[
        0
    ],
    "words": lambda: one_node("Constant", value_strings=[str(index) for index in range(MANY // 8)])[0],
    "text": lambda: one_node("Gather", texts(3000), ints(0), constant=[0])[0],
}


@pytest.mark.parametrize("case", MODELS)
def test_loading_without_memory(case):
    def prepare():
        data = MODELS[case]().SerializeToString()
        options = sardonyx.SessionOptions()
        options.intra_op_num_threads = 1
        return lambda: sardonyx.InferenceSession(data, options)

    survives(prepare)


def infer(model):
    ShapesContext().infer_model(model)


def test_saving_without_memory():
    survives(lambda: models.as_model(MODELS["text"]()).SerializeToString)


@pytest.mark.parametrize("tool", [checker.check_model, infer, models.optimize])
def test_tools_without_memory(tool):
    def prepare():
        data = long_chain().SerializeToString()
        return lambda: tool(data)

    survives(prepare)
