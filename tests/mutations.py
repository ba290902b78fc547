"""Seeded damage to valid models and their inputs, after which each tool must give a result or an error."""

import contextlib
import functools
import math
import random
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, helper, numpy_helper
from random_graphs import Generator
from support import WAYS, restated
from test_standard import CASES, native

import sardonyx
from sardonyx import checker, errors, models, shapes

SMALL = [0, 0, 1, 1, -1, -1, 2, 2, -2, 3, -3, 4, 5, 7, 8, 17, 33, 64, -100, 1000]
LARGE = [2**16, 2**20, 2**24, 2**30, 2**31 - 1, 2**31, -(2**31), 2**32, 2**40, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.3, 2.5, 1e-30, 1e4, 1e9, 1e18, -1e18, 3e38, math.inf, -math.inf, math.nan]
TYPES = [
    np.float32,
    np.float64,
    np.float16,
    np.int64,
    np.int32,
    np.int8,
    np.uint8,
    np.uint64,
    np.bool_,
    object,
]


def by_operator(examples):
    """Groups (model, feed) pairs so that picking a group first favours no operator."""
    groups = defaultdict(list)
    for model, feed in examples:
        kinds = {node.op_type for node in model.graph.node} - {"Constant"}
        if model.ByteSize() + sum(getattr(x, "nbytes", 0) for x in feed.values()) < 200_000:
            groups[
                " ".join(sorted(kinds)) if len(kinds) < 3 or kinds & {"If", "Loop", "Scan"} else ""
            ].append((model, feed))
    return [groups[key] for key in sorted(groups)]


@functools.cache
def standard_examples():
    cases = [parameter.values[0] for parameter in CASES]
    return [
        (
            case.model,
            {
                own.name: native(x)
                for own, x in zip(case.model.graph.input, case.data_sets[0][0], strict=False)
            },
        )
        for case in cases
    ]


@functools.cache
def all_examples():
    """Also what the tests of operators and fusions run, which adds the other domains. Finding out runs them."""
    found, run = [], sardonyx.InferenceSession.run

    def record(session, names, feed, *rest):
        if session._model_bytes and (model := onnx.load_from_string(session._model_bytes)).graph.input:
            found.append(
                (
                    model,
                    {
                        name: x if isinstance(x, list | dict | None) else np.asarray(x)
                        for name, x in feed.items()
                    },
                )
            )
        return run(session, names, feed, *rest)

    with mock.patch.object(sardonyx.InferenceSession, "run", record):
        pytest.main(
            ["-qq", *(str(Path(__file__).parent / name) for name in ("operators", "test_fusions.py"))]
        )
    return standard_examples() + found


def graphs_of(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_of(attribute.g)


class Mutator:
    """Each `change_*` method makes one kind of change. It raises `IndexError` if there is nothing to change."""

    def __init__(self, seed, groups):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        model, feed = Generator(seed).model() if self.chance(0.08) else self.pick(self.pick(groups))
        self.model, self.feed = restated(model, feed, "concrete")

    def mutant(self):
        """The bytes of the model, and its feed."""
        changes = [getattr(self, name) for name in dir(self) if name.startswith("change_")]
        changes += [self.change_attribute, self.change_input, self.change_size] * 3
        left = self.pick([1, 1, 1, 2, 2, 3, 5])
        while left:
            with contextlib.suppress(IndexError):
                self.pick(changes)()
                left -= 1
        model, feed = restated(
            self.model, self.feed, self.pick(WAYS) if self.has_plain_feed() else "concrete"
        )
        if self.chance(0.1):
            for declared in model.graph.input:
                declared.ClearField("type")
        data = bytearray(model.SerializeToString())
        for _ in range(self.pick([1, 2, 8]) * self.chance(0.05)):
            at = self.random.randrange(len(data))
            data[at : at + self.pick([0, 1, 1, 1, 9])] = self.random.randbytes(1)
        return bytes(data), feed

    def has_plain_feed(self):
        names = [x.name for x in self.model.graph.input]
        is_plain = (isinstance(x, np.ndarray) and x.dtype.kind not in "SU" for x in self.feed.values())
        return len(set(names)) == len(names) and all(is_plain)

    def chance(self, probability):
        return self.random.random() < probability

    def integer(self):
        return self.pick(LARGE if self.chance(0.35) else SMALL)

    def graph(self):
        return self.pick(list(graphs_of(self.model.graph)))

    def node(self):
        return self.pick(self.graph().node)

    def schema(self, node):
        if not onnx.defs.has(node.op_type, node.domain):
            raise IndexError
        return onnx.defs.get_schema(node.op_type, node.domain)

    def edit_list(self, items, new):
        match self.random.randrange(6) if items else 0:
            case 0:
                items.extend([new() for _ in range(self.pick([1, 1, 2, 4]))])
            case 1:
                del items[self.random.randrange(len(items)) :]
            case 2:
                items[:] = [new()] * len(items)
            case _:
                items[self.random.randrange(len(items))] = new()

    def damaged(self, array):
        """The array with other elements, another shape or another type."""
        kind = self.random.random()
        if kind < 0.12:
            return self.cast(array, self.pick(TYPES))
        if kind < 0.4 or array.size == 0 or array.dtype.kind in "OSU":
            shape = list(array.shape)
            self.edit_list(shape, lambda: self.pick([0, 1, 1, 2, 3, 5]))
            return self.resized(array, shape)
        flat = array.flatten()
        for _ in range(self.pick([1, 1, 2])):
            place = slice(None) if self.chance(0.25) else self.random.randrange(flat.size)
            value = self.pick(FLOATS) if array.dtype.kind not in "iu" and self.chance(0.7) else self.integer()
            flat[place] = self.cast(np.array(value), array.dtype)
        return flat.reshape(array.shape)

    def cast(self, array, dtype):
        if dtype is object or array.dtype.kind in "OSU":
            return np.full(array.shape, "1" if dtype is object else 1, dtype)
        with np.errstate(all="ignore"):
            return array.astype(np.float64 if array.dtype.kind not in "iub" else array.dtype).astype(dtype)

    def resized(self, array, shape):
        # An empty tensor can have any other sizes at no cost.
        if 0 in shape and self.chance(0.3):
            shape = list(shape)
            shape[self.random.randrange(len(shape))] *= self.pick([2**20, 2**31, 2**40])
        if math.prod(shape) > 100_000 or math.prod(size or 1 for size in shape) > 2**56 or len(shape) > 32:
            raise IndexError
        if 0 in shape or array.size == 0:
            return np.full(shape, "" if array.dtype.kind in "OSU" else 0, array.dtype)
        return np.resize(array, shape)

    def tensors(self):
        """Each input and weight, with the function that replaces it."""
        stored = [tensor for graph in graphs_of(self.model.graph) for tensor in graph.initializer]
        stored += [
            x.t
            for graph in graphs_of(self.model.graph)
            for node in graph.node
            for x in node.attribute
            if x.HasField("t")
        ]
        given = [
            (x, functools.partial(self.give, name))
            for name, x in self.feed.items()
            if isinstance(x, np.ndarray)
        ]
        return given + [(numpy_helper.to_array(x), functools.partial(self.store, x)) for x in stored]

    def give(self, name, array):
        self.feed[name] = array
        for declared in (
            x for x in self.model.graph.input if x.name == name and array.dtype.kind not in "SU"
        ):
            declared.type.CopyFrom(
                helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            )

    def store(self, tensor, array):
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))

    def change_input(self):
        array, replace = self.pick(self.tensors())
        replace(self.damaged(array))

    def change_size(self):
        """Changes one size wherever it occurs, so that the shapes are likely still to agree."""
        old, new = self.pick(self.pick(self.tensors())[0].shape), self.pick([0, 0, 0, 1, 1, 2, 3, 9, 70])
        for array, replace in self.tensors():
            if old in array.shape and self.chance(0.9):
                replace(self.resized(array, [new if size == old else size for size in array.shape]))

    def change_type(self):
        old, new = self.pick(self.tensors())[0].dtype, self.pick(TYPES)
        for array, replace in self.tensors():
            if array.dtype == old:
                replace(self.cast(array, new))

    def change_attribute(self):
        node = self.node()
        if self.chance(0.35):
            present = {x.name for x in node.attribute}
            name, declared = self.pick(
                [x for x in sorted(self.schema(node).attributes.items()) if x[0] not in present]
            )
            attribute = node.attribute.add(name=name, type=int(declared.type))
        else:
            attribute = self.pick(node.attribute)
        words = [
            *attribute.strings,
            *self.words(node.op_type, attribute.name),
            b"",
            b"\xff",
            attribute.s[::-1],
        ]
        match attribute.type:
            case _ if self.chance(0.04):
                attribute.type = self.pick(AttributeProto.AttributeType.values())
            case _ if self.chance(0.08):
                node.attribute.remove(attribute)
            case AttributeProto.INT:
                attribute.i = self.integer()
            case AttributeProto.FLOAT:
                attribute.f = self.pick(FLOATS)
            case AttributeProto.STRING:
                attribute.s = self.pick(words)
            case AttributeProto.INTS:
                self.edit_list(attribute.ints, self.integer)
            case AttributeProto.FLOATS:
                self.edit_list(attribute.floats, lambda: self.pick(FLOATS))
            case AttributeProto.STRINGS:
                self.edit_list(attribute.strings, lambda: self.pick(words))

    @staticmethod
    @functools.cache
    def words(op_type, name):
        """The texts that the standard's tests give an attribute."""
        nodes = (
            node
            for model, _ in standard_examples()
            for node in model.graph.node[:1]
            if node.op_type == op_type
        )
        return sorted({x.s for node in nodes for x in node.attribute if x.name == name})

    def change_operands(self):
        graph = self.graph()
        names = ["", *(x.name for x in graph.input), *(name for node in graph.node for name in node.output)]
        if self.chance(0.7):
            self.edit_list(self.pick(graph.node).input, lambda: self.pick(names))
            return
        outputs = self.pick(graph.node).output
        self.edit_list(outputs, lambda: self.pick(["", f"new{self.random.randrange(99)}"]))
        if graph is self.model.graph:
            graph.ClearField("output")
            graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name)

    def change_signature(self):
        graph = self.graph()
        values = self.pick([graph.input, graph.output])
        value = self.pick(values)
        match self.random.randrange(4):
            case 0:
                values.remove(value)
            case 1:
                values.append(value)
            case 2:
                self.pick(value.type.tensor_type.shape.dim).dim_value = self.integer()
            case 3:
                value.type.CopyFrom(helper.make_sequence_type_proto(value.type))

    def change_operator(self):
        self.node().op_type = self.pick(self.pick(standard_examples())[0].graph.node).op_type

    def change_opset(self):
        self.pick(self.model.opset_import).version = self.random.randint(1, 25)


@contextlib.contextmanager
def refusal_allowed():
    """Lets every error pass but the one that Sardonyx blames on itself."""
    try:
        yield
    except errors.RuntimeException:
        raise
    except errors.SardonyxError:
        pass


def exercise(seed, groups):
    """Gives the mutant of `seed` to a session, and to one of the tools."""
    data, feed = Mutator(seed, groups).mutant()
    options, limits = sardonyx.SessionOptions(), sardonyx.RunOptions()
    options.intra_op_num_threads, options.load_timeout = 1, 1
    limits.timeout, limits.memory_limit = 0.2, 16 << 20
    with refusal_allowed():
        session = sardonyx.InferenceSession(data, options)
        given = {x.name: feed[x.name] for x in session.get_inputs() if x.name in feed}
        with refusal_allowed():
            session.run(None, given, limits)
        shapes.forecast(session)
    tools = [
        checker.check_model,
        shapes.ShapesContext().infer_model,
        lambda x: models.optimize(x).SerializeToString(),
    ]
    with refusal_allowed():
        tools[seed % len(tools)](data)
