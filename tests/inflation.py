"""Valid models with one number made large, whose runs must keep to their limits on time and memory."""

import math
import time
from pathlib import Path

import numpy as np
from isolation import status_bytes
from mutations import Mutator, graphs_of, refusal_allowed
from onnx import AttributeProto

import sardonyx

# Small enough that the checks on sizes let them pass, and large enough that a loop over them shows.
NUMBERS = [301, 2003, 20_011, 200_003, 1_000_003, 16_000_057, 2**27, 2**30]
MOST_ELEMENTS = 2 << 20
TIMEOUT, MEMORY_LIMIT = 0.1, 32 << 20
# What `docs/limits.md` leaves out of the limits: kernels that are linear in their operands, and threads' scratch.
SPARE_SECONDS, SPARE_BYTES = 0.4, 64 << 20


class Inflator(Mutator):
    def inflated(self):
        """The bytes of the model, and its feed."""
        for _ in range(self.pick([1, 1, 2])):
            self.pick([self.inflate_size, self.inflate_size, self.inflate_attribute, self.inflate_value])(
                self.pick(NUMBERS)
            )
        for declared in (*self.model.graph.output, *self.model.graph.value_info):
            declared.ClearField("type")
        return self.model.SerializeToString(), self.feed

    def attributes(self):
        nodes = (node for graph in graphs_of(self.model.graph) for node in graph.node)
        return [
            x for node in nodes for x in node.attribute if x.type in (AttributeProto.INT, AttributeProto.INTS)
        ]

    def inflate_size(self, new):
        """Changes a size in most of the shapes and attributes that have it."""
        old = self.pick(self.pick(self.tensors())[0].shape)
        grown = [(x, replace) for x, replace in self.tensors() if old in x.shape and self.chance(0.9)]
        shape = lambda x: [new if size == old else size for size in x.shape]
        # A string takes about as much memory and time as sixteen numbers.
        while any(
            math.prod(shape(x)) * (16 if x.dtype.kind in "OSU" else 1) > MOST_ELEMENTS for x, _ in grown
        ):
            new //= 2
        for array, replace in grown:
            replace(np.resize(array, shape(array)))
        for attribute in (x for x in self.attributes() if self.chance(0.7)):
            if attribute.type == AttributeProto.INTS:
                attribute.ints[:] = [new if x == old else x for x in attribute.ints]
            elif attribute.i == old:
                attribute.i = new

    def inflate_attribute(self, new):
        attribute = self.pick(self.attributes())
        if attribute.type == AttributeProto.INT:
            attribute.i = new
        else:
            attribute.ints[:] = [new if self.chance(0.6) else x for x in attribute.ints]

    def inflate_value(self, new):
        array, replace = self.pick([x for x in self.tensors() if x[0].size <= 8 and x[0].dtype.kind in "if"])
        chosen = np.reshape([self.chance(0.6) for _ in range(array.size)], array.shape)
        replace(np.where(chosen, self.cast(np.array(new), array.dtype), array))


def keep_limits(seed, groups):
    """Runs the inflated model of `seed`, and fails if that takes much more than it is allowed."""
    inflator = Inflator(seed, groups)
    try:
        data, feed = inflator.inflated()
    except IndexError:
        return
    options, limits = sardonyx.SessionOptions(), sardonyx.RunOptions()
    options.intra_op_num_threads, options.load_timeout = 1, TIMEOUT
    limits.timeout, limits.memory_limit = TIMEOUT, MEMORY_LIMIT
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, start = status_bytes("VmRSS"), time.process_time()
    with refusal_allowed():
        session = sardonyx.InferenceSession(data, options)
        session.run(None, {x.name: feed[x.name] for x in session.get_inputs() if x.name in feed}, limits)
    seconds, grown = time.process_time() - start, status_bytes("VmHWM") - before
    operators = sorted({node.op_type for node in inflator.model.graph.node} - {"Constant"})[:6]
    assert seconds < 2 * TIMEOUT + SPARE_SECONDS, f"{operators} took {seconds:.1f} s"
    given = len(data) + sum(getattr(x, "nbytes", 0) for x in feed.values())
    assert grown < MEMORY_LIMIT + SPARE_BYTES + 4 * given, f"{operators} took {grown >> 20} MiB"
