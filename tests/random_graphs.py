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
        self.integers, self.hidden = set(), set()
        self.has_nan = self.chance(0.1)

    def model(self):
        """The model and its feed."""
        pick = self.random.choice
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        values = [self.input(self.first_shape())]
        for _ in range(self.random.randint(2, 9)):
            source = values[-1] if self.chance(0.85) else pick(values)
            is_large = math.prod(self.shapes[source]) > 60_000
            values.append((not is_large and pick(steps)(source)) or self.step_activation(source))
        outputs = dict.fromkeys([values[-1], *(name for name in self.made() if self.chance(0.04))])
        return make_model(self.nodes, self.feed, list(outputs), self.weights, opset=20), self.feed

    def made(self):
        return [node.output[0] for node in self.nodes if node.output[0] not in self.hidden]

    def first_shape(self):
        """Mostly tiny; now and then empty, or long enough for whole vectors and for several threads."""
        shape = [self.random.choice([1, 2, 3, 4, 4, 6]) for _ in range(self.random.choice([2, 3, 3, 4, 4]))]
        for probability, sizes in [(0.3, [8, 16, 17, 32]), (0.06, [19, 48]), (0.06, [24, 70]), (0.06, [0])]:
            if self.chance(probability):
                shape[self.axis_of(shape, 1) if 8 in sizes else self.random.randrange(len(shape))] = (
                    self.random.choice(sizes)
                )
        return shape

    def chance(self, probability):
        return self.random.random() < probability

    def named(self, shape):
        self.shapes[name := f"v{len(self.shapes)}"] = tuple(shape)
        return name

    def input(self, shape):
        self.feed[name := self.named(shape)] = np.asarray(self.numbers.standard_normal(shape), np.float32)
        if self.has_nan and self.feed[name].size and self.chance(0.7):
            self.feed[name].flat[self.random.randrange(self.feed[name].size)] = np.nan
        return name

    def constant(self, value, dtype=np.float32):
        self.weights[name := self.named(np.shape(value))] = np.asarray(value, dtype)
        return name

    def ints(self, *values):
        return self.constant(values, np.int64)

    def operand(self, shape, scale=1.0):
        """A weight, a new input, or an earlier value of that shape."""
        codes = {node.output[0] for node in self.nodes if node.op_type == "QuantizeLinear"}
        made = (name for name in self.made() if name not in codes)
        earlier = [name for name in made if self.shapes[name] == tuple(shape) and name not in self.integers]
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

    def axis_of(self, shape, usual):
        return usual % len(shape) if self.chance(0.7) else self.random.randrange(len(shape))

    def axis(self, x, usual):
        return self.axis_of(self.shapes[x], usual)

    def mean(self, x, axes):
        # The mean of nothing is undefined.
        op_type = "ReduceMean" if all(self.shapes[x]) else "ReduceSum"
        shape = [1 if axis in axes else size for axis, size in enumerate(self.shapes[x])]
        return self.node(op_type, x, self.ints(*axes), shape=shape)

    def step_activation(self, x):
        return self.node(
            self.random.choice(["Relu", "Tanh", "Sigmoid", "Neg", "HardSwish", "Identity", "Gelu"]), x
        )

    def step_clamp(self, x):
        if self.chance(0.5):
            return self.node(
                "Clip", x, self.constant(self.random.choice([0, -1])), self.constant(6), shape=self.shapes[x]
            )
        return self.node(
            self.random.choice(["LeakyRelu", "HardSigmoid", "Elu"]), x, alpha=self.random.choice([0.2, 1.5])
        )

    def step_chain(self, x):
        """Element-wise nodes in a row, whose intermediate values may be used again."""
        bounded = lambda x: self.node(self.random.choice(["Exp", "Abs", "Erf"]), self.node("Tanh", x))
        for _ in range(self.random.randint(2, 5)):
            x = self.random.choice(
                [
                    self.step_activation,
                    self.step_binary,
                    self.step_binary,
                    self.step_scalar,
                    self.step_clamp,
                    bounded,
                ]
            )(x)
        return x

    def step_binary(self, x):
        op_type = self.random.choice(["Add", "Add", "Mul", "Mul", "Sub", "Max", "Min"])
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
        if 0 in shape:
            return self.node("Reshape", x, self.ints(*shape[::-1]), shape=shape[::-1], allowzero=1)
        if len(shape) > 2 and self.chance(0.5):
            shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
        elif len(shape) < 5:
            factor = self.random.choice([n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0])
            shape[axis : axis + 1] = [factor, shape[axis] // factor]
        if self.chance(0.1):
            self.random.shuffle(shape)
        target = [
            0 if size == old and self.chance(0.5) else size
            for size, old in zip(shape, [*self.shapes[x], 0], strict=False)
        ]
        if self.chance(0.5):
            target[self.random.randrange(len(shape))] = -1
        if shape[0] != self.shapes[x][0] or self.chance(0.6):
            return self.node("Reshape", x, self.ints(*target), shape=shape)
        first = self.node("Shape", x, shape=[1], end=1)
        computed = self.node("Concat", first, self.ints(*target[1:]), shape=[len(shape)], axis=0)
        self.integers |= {first, computed}
        return self.node("Reshape", x, computed, shape=shape)

    def step_matmul(self, x):
        *rows, depth = self.shapes[x]
        columns = self.random.choice([1, depth, depth, 5])
        batch = rows[:-1] if self.chance(0.2) else []
        return self.node(
            "MatMul", x, self.operand([*batch, depth, columns], (depth or 1) ** -0.5), shape=[*rows, columns]
        )

    def step_attention(self, x):
        *batch, rows, depth = self.shapes[x]
        keys = self.random.choice([rows or 1, 1, 5])
        shared = [size if self.chance(0.85) else 1 for size in batch]
        scores = self.node("MatMul", x, self.operand([*shared, depth, keys], 0.3), shape=[*batch, rows, keys])
        for step in self.random.sample([self.step_binary, self.step_scalar], self.random.randint(0, 2)):
            scores = step(scores)
        weights = self.node("Softmax", scores, axis=self.axis(scores, -1))
        return self.node(
            "MatMul", weights, self.operand([*shared, keys, 4]), shape=[*self.shapes[weights][:-1], 4]
        )

    def is_image(self, x):
        return len(self.shapes[x]) > 2 and all(self.shapes[x][1:])

    def window(self, x, channels, taps):
        """The attributes of a sliding window, and the shape of its result."""
        batch, _, *sizes = self.shapes[x]
        stride, before = self.random.choice([1, 1, 2]), taps // 2
        after = 0 if min(sizes) > taps // 2 and self.chance(0.2) else before
        shape = [batch, channels, *((size + before + after - taps) // stride + 1 for size in sizes)]
        pads = [before] * len(sizes) + [after] * len(sizes)
        return {
            "kernel_shape": [taps] * len(sizes),
            "pads": pads,
            "strides": [stride] * len(sizes),
            "shape": shape,
        }

    def convolution(self, x, taps=None, depthwise=None):
        """The shape of a convolution's weights, and its attributes."""
        channels, pick = self.shapes[x][1], self.random.choice
        groups = (
            channels
            if (self.chance(0.4) if depthwise is None else depthwise)
            else pick([1, 1, 1, 2 - channels % 2])
        )
        filters = groups * pick([1, 1, 1, 2] if groups == channels > 1 else [channels // groups] * 3 + [3, 8])
        window = self.window(x, filters, taps or pick([1, 1, 3, 3, 5 if len(self.shapes[x]) < 5 else 3]))
        return [filters, channels // groups, *window["kernel_shape"]], window | {"group": groups}

    def step_conv(self, x, **form):
        if not self.is_image(x) or self.shapes[x][1] > 100:
            return None
        shape, attributes = self.convolution(x, **form)
        weights = self.operand(shape, math.prod(shape[1:]) ** -0.5)
        return self.node("Conv", x, weights, *[self.operand(shape[:1])] * self.chance(0.5), **attributes)

    def step_separable(self, x):
        """A depthwise convolution and a pointwise one, in either order."""
        for form in self.random.sample([{"taps": 3, "depthwise": True}, {"taps": 1, "depthwise": False}], 2):
            x = self.step_conv(x, **form) or x
            x = self.random.choice([self.step_activation, self.step_clamp, self.step_batch_norm, str])(x)
        return self.step_activation(x)

    def step_batch_norm(self, x):
        channels = self.shapes[x][1]
        statistics = [self.constant(self.numbers.uniform(0.5, 1.5, channels)) for _ in range(4)]
        return (
            self.node("BatchNormalization", x, *statistics, shape=self.shapes[x])
            if channels
            else self.step_activation(x)
        )

    def step_pool(self, x):
        batch, channels, *sizes = self.shapes[x]
        if not self.is_image(x):
            return None
        match self.random.randrange(4):
            case 0:
                return self.node("GlobalAveragePool", x, shape=[batch, channels] + [1] * len(sizes))
            case 1:
                scales = self.constant([1, 1] + [2] * len(sizes))
                return self.node(
                    "Resize", x, "", scales, shape=[batch, channels, *(2 * size for size in sizes)]
                )
        op_type = self.random.choice(["AveragePool"] + ["MaxPool"] * (not self.has_nan))
        return self.node(op_type, x, **self.window(x, channels, self.random.choice([1, 3])))

    def step_branches(self, x):
        """Joins values that are computed from one, with repeats and with that one itself among them."""
        axis, shape, parts = self.axis(x, 1), self.shapes[x], [x]
        for _ in range(self.random.randint(1, 3)):
            step = self.random.choice(
                [self.step_conv, self.step_activation, self.step_binary, self.step_matmul]
            )
            parts.append(step(self.random.choice(parts)) or x)
        others = lambda shape: (len(shape), shape[:axis], shape[axis + 1 :])
        parts = [part for part in parts if others(self.shapes[part]) == others(shape)]
        parts = self.random.choices(parts, k=3) if self.chance(0.3) else parts[len(parts) > 2 :]
        size = sum(self.shapes[part][axis] for part in parts)
        return self.node("Concat", *parts, shape=[*shape[:axis], size, *shape[axis + 1 :]], axis=axis)

    def step_quantised(self, x):
        """Products between QuantizeLinear and DequantizeLinear nodes, on a new input of `x`'s shape.

        Each scale is an odd multiple of the step of the exact result, so that no rounding is near a tie.
        """
        if not all(self.shapes[x]) or max(self.shapes[x][1:]) > 70:
            return None
        dtype, scale = self.random.choice([np.uint8, np.uint8, np.int8]), 0.02
        low = np.iinfo(dtype).min
        codes = self.numbers.integers(-60, 60, self.shapes[x])
        self.feed[y := self.named(self.shapes[x])] = (codes * scale).astype(np.float32)
        earlier, zero = [], 128
        for last in [False] * self.random.randint(1, 4) + [True]:
            zero = self.random.choice([zero, 0, 100, 128])
            grid = self.constant(scale), self.constant(low + zero, dtype)
            y = self.node("DequantizeLinear", self.node("QuantizeLinear", y, *grid), *grid)
            shortcuts = [other for other in earlier if self.shapes[other] == self.shapes[y]]
            earlier.append(y)
            if last:
                break
            if shortcuts and self.chance(0.7):
                y = self.either_way("Add", y, self.random.choice(shortcuts))
            elif self.is_image(y) and self.chance(0.2):
                y = self.node("MaxPool", y, **self.window(y, self.shapes[y][1], 3))
            else:
                y = self.quantised_product(y, scale)
            y = self.node("Relu", y) if self.chance(0.4) else y
            if self.chance(0.1):
                break
        return self.either_way("Add", x, y) if self.shapes[x] == self.shapes[y] else y

    def quantised_product(self, x, scale):
        """The product of `x`, which is a multiple of `scale`, with 8-bit weights."""
        if self.is_image(x) and self.chance(0.8):
            op_type, axis, (shape, attributes) = (
                "Conv",
                0,
                self.convolution(x, taps=self.random.choice([1, 3])),
            )
        else:
            op_type, axis, shape = (
                "MatMul",
                1,
                [self.shapes[x][-1], self.random.choice([self.shapes[x][-1], 5])],
            )
            attributes = {"shape": [*self.shapes[x][:-1], shape[1]]}
        odd = int(15 * (math.prod(shape) // shape[axis]) ** 0.5) | 1
        steps = self.numbers.integers(1, 3, shape[axis] if self.chance(0.6) else ()) / odd

        def dequantised(shape, dtype, steps, axis, zero):
            codes = self.constant(self.numbers.integers(-15, 16, shape) + zero, dtype)
            grid = self.constant(steps), self.constant(np.full(np.shape(steps), zero), dtype)
            return self.node("DequantizeLinear", codes, *grid, shape=shape, axis=axis)

        dtype, zero = self.random.choice([(np.int8, 0), (np.int8, 0), (np.int8, 3), (np.uint8, 128)])
        operands = [dequantised(shape, dtype, steps, axis, zero)]
        if op_type == "Conv" and self.chance(0.7):
            operands.append(
                dequantised(shape[:1], np.int32, steps * scale * self.random.choice([1, 1, 7]), 0, 0)
            )
        return self.node(op_type, x, *operands, **attributes)

    step_another_conv = step_conv

    def step_halves(self, x):
        """Splits a value, and combines its parts, perhaps with the whole again."""
        shape, axis = list(self.shapes[x]), self.axis(x, -1)
        if shape[axis] % 2 or not shape[axis]:
            return None
        shape[axis] //= 2
        a, b = self.named(shape), self.named(shape)
        self.nodes.append(helper.make_node("Split", [x], [a, b], axis=axis, num_outputs=2))
        y = self.either_way(self.random.choice(["Mul", "Add", "Sub"]), self.step_activation(a), b)
        if self.chance(0.7):
            return y
        return self.node("Add", x, self.node("Concat", y, b, shape=self.shapes[x], axis=axis))

    def step_parallel(self, x):
        """Adds two convolutions of one value, and perhaps its batch norm."""
        if not self.is_image(x) or self.shapes[x][1] > 100:
            return None
        channels, spatial = self.shapes[x][1], len(self.shapes[x]) - 2
        groups, branches = self.random.choice([1, channels]), []
        for taps in self.random.choices([1, 2, 3], k=2):
            before = self.random.randrange(taps)
            weights = self.operand([channels, channels // groups, *[taps] * spatial], 0.2)
            pads = [before] * spatial + [taps - 1 - before] * spatial
            branches.append(self.node("Conv", x, weights, shape=self.shapes[x], pads=pads, group=groups))
        y = self.node("Add", *branches)
        return self.either_way("Add", y, self.step_batch_norm(x)) if self.chance(0.5) else y

    def step_along_axis(self, x):
        shape, axis = list(self.shapes[x]), self.axis(x, 1)
        resized = lambda size: [*shape[:axis], size, *shape[axis + 1 :]]
        if not shape[axis]:
            return self.mean(x, [axis])
        start = self.random.randrange(shape[axis])
        match self.random.randrange(5):
            case 0:
                return self.node("Concat", x, self.operand(shape), shape=resized(2 * shape[axis]), axis=axis)
            case 1:
                step = self.random.choice([1, 1, 2, -1])
                bounds = self.ints(start), self.ints(99 * step), self.ints(axis), self.ints(step)
                return self.node("Slice", x, *bounds, shape=resized(len(range(shape[axis])[start::step])))
            case 2 if all(shape):
                pads, mode = self.ints(1, start), self.random.choice(["constant", "constant", "edge"])
                return self.node(
                    "Pad", x, pads, "", self.ints(axis), shape=resized(shape[axis] + 1 + start), mode=mode
                )
            case 3 if len(shape) > 2:
                index = self.constant(start - shape[axis] * self.chance(0.5), np.int64)
                return self.node("Gather", x, index, shape=shape[:axis] + shape[axis + 1 :], axis=axis)
        return self.mean(x, [axis])
