"""Graphs of any size whose analysis could take more than linear time. Each builder gives a model and a feed."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from support import body, ints, normal

FLOAT, CONTROLS = onnx.TensorProto.FLOAT, [onnx.TensorProto.INT64, onnx.TensorProto.BOOL]


class Graph:
    """Collects nodes. An operand that is not a name becomes a constant, and no input axis has a size or a name."""

    def __init__(self):
        self.nodes, self.feed, self.weights, self.count = [], {}, {}, 0

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def input(self, value):
        self.feed[name := self.name()] = np.asarray(value)
        return name

    def constant(self, value):
        self.weights[name := self.name()] = np.asarray(value)
        return name

    def __call__(self, op_type, *inputs, outputs=None, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [self.name() for _ in range(outputs or 1)]
        self.nodes.append(helper.make_node(op_type, names, results, **attributes))
        return results if outputs else results[0]

    def subgraph(self, types, build):
        """The graph with inputs of these element types, whose outputs `build` gives."""
        outer, self.nodes = self.nodes, []
        inputs = [self.name() for _ in types]
        outputs = [self("Identity", name) for name in build(*inputs)]
        inner, self.nodes = self.nodes, outer
        graph = body(inner, inputs, outputs)
        for declared, dtype in zip(graph.input, types, strict=True):
            declared.CopyFrom(
                helper.make_tensor_value_info(declared.name, dtype, () if dtype in CONTROLS else None)
            )
        return graph

    def branch(self, condition, then, otherwise):
        then, otherwise = self.subgraph([], lambda: [then()]), self.subgraph([], lambda: [otherwise()])
        return self("If", condition, then_branch=then, else_branch=otherwise)

    def positives(self, x):
        return self("Gather", x, self("Squeeze", self("NonZero", self("Greater", x, np.float32(0))), ints(0)))

    def finish(self, *outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
            for name, x in self.feed.items()
        ]
        weights = [numpy_helper.from_array(x, name) for name, x in self.weights.items()]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "hard", inputs, results, weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), self.feed


def classes_then_branch(count):
    """A detector's end: the best few of each class are joined, and then selected from if there are any."""
    g = Graph()
    x, kept = g.input(normal(count, 12)), []
    for index in range(count):
        scores = g.positives(g("Gather", x, np.int64(index)))
        kept.append(g("TopK", scores, g("Min", g("Shape", scores), ints(5)), outputs=2)[0])
    joined = g("Concat", *kept, axis=0)
    is_empty = g("Equal", g("Size", joined), np.int64(0))
    return g.finish(g("Neg", g.branch(is_empty, lambda: joined, lambda: g.positives(joined))))


def wide(op_type, sizes=lambda index: 3, **attributes):
    def build(count):
        g = Graph()
        inputs = [g.input(normal(sizes(index), 2, seed=index)) for index in range(count)]
        return g.finish(g("Relu", g(op_type, *inputs, **attributes)))

    return build


def wide_split(count):
    g = Graph()
    sizes = g("Concat", *(g("Shape", g.input(normal(2))) for _ in range(count)), axis=0)
    parts = g("Split", g.input(normal(2 * count)), sizes, outputs=count)
    return g.finish(g("Concat", *reversed(parts), axis=0))


def chain(step, length=lambda count: 4):
    def build(count):
        g = Graph()
        x = g.input(normal(length(count)))
        for _ in range(count):
            x = step(g, x)
        return g.finish(x)

    return build


def size(g, value):
    """A number that is the size of an input."""
    return g("Shape", g.input(normal(value)))


def suppress(g, x):
    scores = g("Reshape", x, ints(1, 1, -1))
    corners = g("Mul", g("Reshape", x, ints(1, -1, 1)), np.float32([1, 1, 1.001, 1.001]))
    kept = g("NonMaxSuppression", corners, scores, ints(100), np.float32([0.5]))
    return g("Gather", x, g("Gather", kept, np.int64(2), axis=1))


def regroup(g, x):
    rows = g("Reshape", x, g("Concat", size(g, 2), ints(-1), axis=0))
    return g("Reshape", g("Transpose", rows), ints(-1))


def halve_and_double(g, x):
    half = g("Slice", x, ints(0), ints(2**62), ints(0), ints(2))
    return g("Concat", half, half, axis=0)


def nested(level):
    def build(count):
        g = Graph()
        x = g.input(normal(2))

        def descend(x, depth):
            return level(g, x, lambda x: descend(x, depth - 1)) if depth else x

        return g.finish(descend(x, count))

    return build


def loop(g, x, step):
    return g("Loop", np.int64(1), "", x, body=g.subgraph([*CONTROLS, FLOAT], lambda _, go, x: [go, step(x)]))


def growing_loop(g, x, inner):
    """The inner loop starts from a fixed size, so each pass over this body solves it afresh."""
    return loop(g, x, lambda x: g("Concat", x, inner(g.constant(normal(1))), axis=0))


def rank_changing_loop(g, x, inner):
    total = lambda: g("ReduceSum", inner(g.constant(normal(1))), keepdims=0)
    return loop(g, x, lambda x: g("Unsqueeze", g("Add", x, total()), ints(0)))


def scan(g, x, inner):
    step = lambda x, row: [g("Add", x, g("ReduceSum", inner(row)))]
    return g("Scan", x, normal(1, 2), body=g.subgraph([FLOAT] * 2, step), num_scan_inputs=1)


def branch_on_size(g, x, inner):
    is_short = g("Less", g("Shape", x), size(g, 99))
    return g.branch(is_short, lambda: inner(g("Concat", x, g.input(normal(1)), axis=0)), lambda: x)


def shifting_loop(count):
    """Each carried value takes the place of the next, so each pass finds only one more that grows."""
    g = Graph()
    x = g.input(normal(2))
    step = lambda _, go, *values: [go, g("Concat", values[0], x, axis=0), *values[:-1]]
    inner = g.subgraph(CONTROLS + [FLOAT] * count, step)
    return g.finish(*g("Loop", np.int64(3), "", *[x] * count, body=inner, outputs=count))


def append_if_short(g, x):
    is_short = g("Less", g("Shape", x), size(g, 9))
    return g.branch(is_short, lambda: g("Concat", x, g.input(normal(1)), axis=0), lambda: x)


def arithmetic(step):
    """A size that is worked out from many others, one at a time."""

    def build(count):
        g = Graph()
        total = size(g, 3)
        for index in range(count):
            total = step(g, total, size(g, 2 + index % 3))
        return g.finish(g("Neg", g("ConstantOfShape", total)))

    return build


def insertions(count):
    g = Graph()
    sequence = g("SequenceEmpty")
    for index in range(count):
        sequence = g("SequenceInsert", sequence, g.input(normal(2, seed=index)))
    return g.finish(g("ConcatFromSequence", sequence, axis=0))


def choose(g, a, b):
    return g("Where", g("Less", a, g("Add", b, b)), g("Add", a, b), b)


LONG = {
    "maximums of sizes": arithmetic(lambda g, a, b: g("Max", a, b)),
    "remainders of sizes": arithmetic(lambda g, a, b: g("Mod", g("Add", g("Mul", a, b), ints(1)), ints(7))),
    "choices of sizes": arithmetic(choose),
    "insertions": insertions,
    "classes then branch": classes_then_branch,
    "wide Sum": wide("Sum"),
    "wide Sum that broadcasts": wide("Sum", lambda index: 3 if index % 2 else 1),
    "wide Max": wide("Max"),
    "wide Concat": wide("Concat", axis=0),
    "wide Split": wide_split,
    "Concats": chain(lambda g, x: g("Concat", x, g.input(normal(1)), axis=0)),
    "Slices by constants": chain(lambda g, x: g("Slice", x, ints(1), ints(-1)), lambda count: 2 * count + 3),
    "Slices by sizes": chain(lambda g, x: g("Slice", x, size(g, 1), ints(2**62)), lambda count: count + 3),
    "Slices by data": chain(
        lambda g, x: g("Slice", x, g("Reshape", g.input(np.int64(1)), ints(1)), ints(-1)),
        lambda count: 2 * count + 3,
    ),
    "strided Slices": chain(halve_and_double),
    "Pads": chain(lambda g, x: g("Pad", x, g("Concat", size(g, 1), g("Neg", size(g, 1)), axis=0))),
    "Reshapes": chain(regroup),
    "Tiles": chain(lambda g, x: g("Tile", x, size(g, 1))),
    "broadcasts by data": chain(lambda g, x: g("Add", x, g.positives(g.input(np.float32([1, -1]))))),
    "NonZeros": chain(Graph.positives),
    "TopKs": chain(lambda g, x: g("TopK", x, g("Min", g("Shape", x), size(g, 3)), outputs=2)[0]),
    "suppressions": chain(suppress),
    "Ifs": chain(append_if_short),
    "Loops": chain(lambda g, x: loop(g, x, lambda x: g("Concat", x, normal(1), axis=0))),
    "carried values": shifting_loop,
}
DEEP = {
    "Loops": nested(growing_loop),
    "Loops that change rank": nested(rank_changing_loop),
    "Scans": nested(scan),
    "Ifs": nested(branch_on_size),
}
