"""Random graphs whose values an optimisation can mistreat: masks, overflows, exact numbers and outliers.

Each step makes its hostile values itself, from new inputs, and ends with ordinary ones. So a result that changes by
more than rounding has changed its meaning.
"""

import numpy as np
from onnx import TensorProto
from random_graphs import Generator

LOWEST = np.finfo(np.float32).min


class HostileGenerator(Generator):
    def __init__(self, seed):
        super().__init__(seed)
        # A NaN has no defined integer.
        self.has_nan = False

    def flags(self, shape, probability):
        """A boolean input that broadcasts to `shape`."""
        own = [size if self.chance(0.6) else 1 for size in shape]
        self.feed[name := self.named(own)] = self.numbers.random(own) < probability
        return name

    def since(self, count, result):
        """Keeps all but `result`, of what the nodes from `count` on have made, from other steps and the outputs."""
        self.hidden.update(name for node in self.nodes[count:] for name in node.output if name != result)
        return result

    def replaced(self, x, kept, filler):
        filler = self.constant(filler)
        if self.chance(0.5):
            return self.node("Where", kept, x, filler)
        return self.node("Where", self.node("Not", kept), filler, x)

    def whole(self, shape, spread):
        """A new input as whole numbers."""
        return self.node("Round", self.node("Mul", self.input(shape), self.constant(spread)))

    def as_floats(self, x):
        return self.node("Cast", x, to=TensorProto.FLOAT)

    def step_stacked_masks(self, _):
        """Attention under several masks, the first of which may hide keys that are not finite."""
        start, pick = len(self.nodes), self.random.choice
        batch, rows, keys = [pick([1, 2]), pick([1, 3])], pick([1, 4, 9]), pick([3, 9, 20])
        shape, key = [*batch, rows, keys], self.input([*batch, 8, keys])
        if spoils := self.chance(0.4):
            real = self.constant(np.arange(keys) < keys - 1, bool)
            key = self.replaced(key, real, pick([np.nan, np.inf, 1e38]))
        scores = self.node("MatMul", self.input([*batch, rows, 8]), key, shape=shape)
        if spoils:
            scores = self.replaced(scores, real, pick([LOWEST, -1e9]))
        # Two lowest floats add up to minus infinity, and the softmax of a row of those is undefined.
        for form in self.random.sample(["replace", "replace", "scale", "add"], self.random.randint(1, 4)):
            if form == "scale":
                scores = self.node("Div", scores, self.constant(pick([2, 3])))
            elif form == "replace":
                scores = self.replaced(scores, self.flags(shape, 0.6), pick([LOWEST, LOWEST, -1e30, -1e4]))
            else:
                padding = self.constant(np.where(np.arange(keys) == pick([0, 1]), LOWEST, 0))
                scores = self.either_way("Add", scores, padding)
        weights = self.node("Softmax", scores)
        y = self.node("MatMul", weights, self.input([*batch, keys, 4]), shape=[*batch, rows, 4])
        return self.since(start, y)

    def step_half_with_several_readers(self, _):
        """A 16-bit result that is compared with what other readers make of it, or tested for overflow."""
        start, pick, shape = len(self.nodes), self.random.choice, [3, 12]
        half = lambda value: self.constant(value, np.float16)
        x = self.node("Cast", self.input(shape), to=TensorProto.FLOAT16)
        y = self.node(pick(["Mul", "Div", "Add"]), x, half(pick([0.7, 3, 60_000, 1e-4])))
        if self.chance(0.3):
            y = self.node("Reshape", y, self.ints(*shape), shape=shape)
        match self.random.randrange(4):
            case 0:
                copy = self.node("Gather", y, self.ints(*range(shape[1])), shape=shape, axis=1)
                test = self.node("Equal", y, copy)
            case 1:
                largest = self.node("ReduceMax", y, self.ints(1), shape=[3, 1])
                test = self.node("Equal", y, self.node("Gather", largest, self.ints(0), shape=[3, 1], axis=1))
            case 2:
                test = self.node("IsInf", self.node("Mul", y, half(0.5)) if self.chance(0.5) else y)
            case _:
                copy = self.node("Where", self.flags(shape, 1), y, half(0))
                test = self.node("Greater", self.node("Tanh", y), self.node("Tanh", copy))
        return self.since(start, self.as_floats(test))

    def step_exact_quotient(self, _):
        """A product of whole numbers, divided by a factor of theirs, and rounded down."""
        start, pick = len(self.nodes), self.random.choice
        divisor = pick([3, 7, 41, 47, 55, 64])
        multiples = lambda *shape: self.constant(self.numbers.integers(-4, 5, shape) * divisor)
        if self.chance(0.5):
            y = self.node("MatMul", self.whole([5, 6], 3), multiples(6, 7), shape=[5, 7])
        else:
            channels, taps = pick([3, 16]), pick([1, 3])
            x = self.whole([1, channels, 12, 12], 3)
            y = self.node("Conv", x, multiples(16, channels, taps, taps), **self.same_size(x, 16, taps))
        if self.chance(0.5):
            y = self.either_way("Add", y, multiples())
        y = self.node("Div", y, self.constant(divisor))
        y = (
            self.node(pick(["Floor", "Ceil"]), y)
            if self.chance(0.7)
            else self.node("Cast", y, to=TensorProto.INT64)
        )
        # The remainder shows a difference of one as clearly in a large number as in a small one.
        return self.since(
            start, self.node("Abs", self.node("Mod", self.as_floats(y), self.constant(2), fmod=1))
        )

    def same_size(self, x, channels, taps):
        batch, _, *sizes = self.shapes[x]
        return {"pads": [taps // 2] * 2 * len(sizes), "shape": [batch, channels, *sizes]}

    def step_filler_beside_window(self, _):
        """A convolution of an image whose end is a constant run, read only where no window has a huge value."""
        start, pick = len(self.nodes), self.random.choice
        shape, taps = pick([([1, 16, 12, 13], 3), ([1, 32, 131], 3), ([1, 32, 131], 7)])
        real, filler = self.random.randint(5, shape[-1] - 5), pick([-1e9, LOWEST, np.nan, -1e5, 0])
        x = self.replaced(self.input(shape), self.constant(np.arange(shape[-1]) < real, bool), filler)
        filters = [shape[1], shape[1], *[taps] * (len(shape) - 2)]
        weights = self.constant(self.numbers.standard_normal(filters) / 10)
        y = self.node("Conv", x, weights, **self.same_size(x, shape[1], taps))
        first, end = (real + taps // 2, shape[-1]) if filler == 0 else (0, real - taps // 2)
        bounds = self.ints(first), self.ints(end), self.ints(-1)
        y = self.node("Slice", y, *bounds, shape=[*shape[:-1], end - first])
        return self.since(start, self.node("Sign", y) if filler == 0 else y)
