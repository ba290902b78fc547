"""Control flow, sequences and optionals."""

from collections.abc import Iterator

import numpy as np
from op_race import Case

from .operands import f, graph


def control(rows: int) -> Iterator[Case]:
    table, state, trips, yes = f(rows, 768), f(1, 128), np.array(rows), np.array(True)
    branches = "then_branch = a () => (t) { t = Relu(x) }, else_branch = b () => (e) { e = Neg(x) }"
    yield graph("If", f"y = If<{branches}>(flag)", x=table, flag=yes)
    body = "b (int64 i, bool go, float[1, 128] h) => (bool on, float[1, 128] next) { on = Identity(go)  next = Tanh(h) }"
    yield graph("Loop", f"y = Loop<body = {body}>(trips, flag, x)", x=state, trips=trips, flag=yes)
    body = "b (float[768] h, float[768] row) => (float[768] next, float[768] out) { next = Add(h, row)  out = Relu(next) }"
    yield graph(
        "Scan", f"last, y = Scan<body = {body}, num_scan_inputs = 1>(first, x)", x=table, first=f(768)
    )

    split, join = "s = SplitToSequence(x)", "y = ConcatFromSequence<axis = 0>(t)"
    x, at = f(32, rows, 24), "at = Constant<value_int = 3>()"
    yield graph("SplitToSequence, SequenceAt", f"{split} {at} y = SequenceAt(s, at)", x=x)
    yield graph("SequenceErase, ConcatFromSequence", f"{split} {at} t = SequenceErase(s, at) {join}", x=x)
    yield graph("SequenceEmpty, SequenceInsert", f"s = SequenceEmpty() t = SequenceInsert(s, x) {join}", x=x)
    yield graph("SequenceConstruct, SequenceLength", "s = SequenceConstruct(x, x) y = SequenceLength(s)", x=x)
    body = "b (float[1, ?, 24] item) => (float[1, ?, 24] out) { out = Relu(item) }"
    yield graph("SequenceMap", f"{split} t = SequenceMap<body = {body}>(s) {join}", x=x)
    yield graph("OptionalGetElement", "o = Optional(x) y = OptionalGetElement(o)", x=table)
    yield graph("OptionalHasElement", "o = Optional(x) y = OptionalHasElement(o)", x=table)
