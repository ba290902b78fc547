"""Seeded random graphs, biased towards the patterns that rewrites match and towards their near misses."""

import math
import random

import numpy as np
from onnx import helper
from support import make_model


class Generator:
    """Grows a graph one step at a time. Each `step_*` method takes a value's name and gives a new one."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights, self.feed, self.shapes = [], {}, {}, {}

    def model(self):
        """The model and its feed."""
        pick = self.random.choice
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        values = [self.input([pick([1, 2, 3, 4, 4, 6]) for _ in range(pick([2, 3, 3, 4, 4]))])]
        for _ in range(self.random.randint(2, 9)):
            source = values[-1] if self.chance(0.85) else pick(values)
            values.append(pick(steps)(source) or self.step_activation(source))
        outputs = dict.fromkeys([values[-1], *(node.output[0] for node in self.nodes if self.chance(0.04))])
        return make_model(self.nodes, self.feed, list(outputs), self.weights, opset=20), self.feed

    def chance(self, probability):
        return self.random.random() < probability

    def named(self, shape):
        self.shapes[name := f"v{len(self.shapes)}"] = tuple(shape)
        return name

    def input(self, shape):
        self.feed[name := self.named(shape)] = self.numbers.standard_normal(shape).astype(np.float32)
        return name

    def constant(self, value, dtype=np.float32):
        self.weights[name := self.named(np.shape(value))] = np.asarray(value, dtype)
        return name

    def ints(self, *values):
        return self.constant(values, np.int64)

    def operand(self, shape, scale=1.0):
        """A weight, a new input, or an earlier value of that shape."""
        earlier = [node.output[0] for node in self.nodes if self.shapes[node.output[0]] == tuple(shape)]
        if earlier and self.chance(0.6):
            return self.random.choice(earlier)
        return (
            self.input(shape)
            if self.chance(0.2)
            else self.constant(self.numbers.standard_normal(shape) * scale)
        )

    def node(self, op_type, *inputs, shape=None, **attributes):
        shape = np.broadcast_shapes(*(self.shapes[name] for name in inputs)) if shape is None else shape
        self.nodes.append(helper.make_node(op_type, inputs, [name := self.named(shape)], **attributes))
        return name

    def either_way(self, op_type, a, b):
        return self.node(op_type, *self.random.sample([a, b], 2))

    def broadcasting(self, shape):
        """A shape that broadcasts against `shape`, now and then making it larger."""
        own = [size if self.chance(0.6) else 1 for size in shape[self.random.randint(0, len(shape)) :]]
        return [2, *shape] if len(shape) < 4 and self.chance(0.05) else shape if self.chance(0.3) else own

    def axis(self, x, usual):
        return usual % len(self.shapes[x]) if self.chance(0.7) else self.random.randrange(len(self.shapes[x]))

    def mean(self, x, axes):
        shape = [1 if axis in axes else size for axis, size in enumerate(self.shapes[x])]
        return self.node("ReduceMean", x, self.ints(*axes), shape=shape)

    def step_activation(self, x):
        return self.node(
            self.random.choice(["Relu", "Tanh", "Sigmoid", "Neg", "HardSwish", "Identity", "Gelu"]), x
        )

    def step_binary(self, x):
        op_type = self.random.choice(["Add", "Add", "Mul", "Mul", "Sub", "Max"])
        return self.either_way(op_type, x, self.operand(self.broadcasting(self.shapes[x])))

    def step_scalar(self, x):
        number = self.constant(
            np.full([1] * self.random.choice([0, 0, 1, 4]), self.random.choice([1, 2, 0.5, -3]))
        )
        return (
            self.node("Div", x, number)
            if self.chance(0.3)
            else self.either_way(self.random.choice(["Mul", "Add", "Sub"]), x, number)
        )

    def step_gate(self, x):
        other = x if self.chance(0.8) else self.operand(self.shapes[x])
        if self.chance(0.5):
            return self.either_way("Mul", x, self.node("Sigmoid", other))
        curve = self.node(
            "Erf", self.node("Div", other, self.constant(self.random.choice([2**0.5, 2**0.5, 1.5])))
        )
        return self.either_way(
            "Mul", x, self.either_way("Add", curve, self.constant(self.random.choice([1, 1, 2])))
        )

    def step_norm(self, x):
        centred = self.node("Sub", x, self.mean(x, [self.axis(x, -1)])) if self.chance(0.7) else x
        variance = self.mean(self.node("Mul", centred, centred), [self.axis(x, -1)])
        deviation = self.node("Sqrt", self.either_way("Add", variance, self.constant(0.1)))
        return self.node("Div", centred if self.chance(0.9) else x, deviation)

    def step_transpose(self, x):
        shape = self.shapes[x]
        perm = self.random.sample(range(len(shape)), len(shape))
        return self.node("Transpose", x, shape=[shape[axis] for axis in perm], perm=perm)

    def step_reshape(self, x):
        shape, axis = list(self.shapes[x]), self.random.randrange(len(self.shapes[x]))
        if len(shape) > 2 and self.chance(0.5):
            shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
        elif len(shape) < 5:
            factor = self.random.choice([n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0])
            shape[axis : axis + 1] = [factor, shape[axis] // factor]
        if self.chance(0.1):
            self.random.shuffle(shape)
        return self.node("Reshape", x, self.ints(*shape), shape=shape)

    def step_matmul(self, x):
        *rows, depth = self.shapes[x]
        columns = self.random.choice([1, depth, depth, 5])
        batch = rows[:-1] if self.chance(0.2) else []
        return self.node(
            "MatMul", x, self.operand([*batch, depth, columns], depth**-0.5), shape=[*rows, columns]
        )

    def step_attention(self, x):
        *batch, rows, depth = self.shapes[x]
        keys = self.random.choice([rows, 1, 5])
        shared = [size if self.chance(0.85) else 1 for size in batch]
        scores = self.node("MatMul", x, self.operand([*shared, depth, keys], 0.3), shape=[*batch, rows, keys])
        for step in self.random.sample([self.step_binary, self.step_scalar], self.random.randint(0, 2)):
            scores = step(scores)
        weights = self.node("Softmax", scores, axis=self.axis(scores, -1))
        return self.node(
            "MatMul", weights, self.operand([*shared, keys, 4]), shape=[*self.shapes[weights][:-1], 4]
        )

    def step_conv(self, x):
        batch, channels, *sizes = self.shapes[x]
        if not sizes:
            return None
        taps, stride, groups = (
            self.random.choice([1, 3]),
            self.random.choice([1, 1, 2]),
            self.random.choice([1, channels]),
        )
        window = {
            "kernel_shape": [taps] * len(sizes),
            "pads": [taps // 2] * 2 * len(sizes),
            "strides": [stride] * len(sizes),
        }
        shape = [batch, channels, *((size - 1) // stride + 1 for size in sizes)]
        if self.chance(0.2):
            return self.node(self.random.choice(["MaxPool", "AveragePool"]), x, shape=shape, **window)
        weights = self.operand(
            [channels, channels // groups, *window["kernel_shape"]], (channels * taps ** len(sizes)) ** -0.5
        )
        return self.node(
            "Conv",
            x,
            weights,
            *[self.operand([channels])] * self.chance(0.5),
            shape=shape,
            group=groups,
            **window,
        )

    step_another_conv = step_conv

    def step_along_axis(self, x):
        shape, axis = list(self.shapes[x]), self.axis(x, 1)
        resized = lambda size: [*shape[:axis], size, *shape[axis + 1 :]]
        start = self.random.randrange(shape[axis])
        match self.random.randrange(5):
            case 0:
                return self.node("Concat", x, self.operand(shape), shape=resized(2 * shape[axis]), axis=axis)
            case 1:
                step = self.random.choice([1, 1, 2, -1])
                bounds = self.ints(start), self.ints(99 * step), self.ints(axis), self.ints(step)
                return self.node("Slice", x, *bounds, shape=resized(len(range(shape[axis])[start::step])))
            case 2:
                pads, mode = self.ints(1, start), self.random.choice(["constant", "constant", "edge"])
                return self.node(
                    "Pad", x, pads, "", self.ints(axis), shape=resized(shape[axis] + 1 + start), mode=mode
                )
            case 3 if len(shape) > 2:
                index = self.constant(start - shape[axis] * self.chance(0.5), np.int64)
                return self.node("Gather", x, index, shape=shape[:axis] + shape[axis + 1 :], axis=axis)
        return self.mean(x, [axis])
