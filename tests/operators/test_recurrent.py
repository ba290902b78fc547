"""RNN, GRU and LSTM."""

import numpy as np
import onnxruntime
import pytest
from support import assert_same, check, normal, one_node, run

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
WEIGHTS = [1, 2, 3, 7]


def operands(op_type, directions=2, steps=5, hidden=6, batch=3):
    width, state = GATES[op_type] * hidden, (directions, batch, hidden)
    shapes = [(directions, width, 4), (directions, width, hidden), (directions, 2 * width)]
    weights = [normal(*shape) / np.float32(hidden**0.5) for shape in shapes]
    rest = [normal(*state, seed=1), normal(directions, 3 * hidden)] if op_type == "LSTM" else []
    return [
        normal(steps, batch, 4),
        *weights,
        np.resize(np.int32([steps, 0, 2, steps]), batch),
        normal(*state),
        *rest,
    ]


def layer(op_type, inputs, direction="bidirectional", **attributes):
    outputs, hidden = 3 if op_type == "LSTM" else 2, inputs[2].shape[2]
    return one_node(op_type, *inputs, outputs=outputs, direction=direction, hidden_size=hidden, **attributes)


@pytest.mark.parametrize("op_type", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_with_every_input_and_with_none(op_type, direction):
    inputs = operands(op_type, 2 if direction == "bidirectional" else 1)
    check(*layer(op_type, inputs, direction, constant=WEIGHTS))
    check(*layer(op_type, inputs[:3], direction))


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.4}),
        ("LSTM", {"clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        ("RNN", {"activations": ["Relu", "Softsign"], "clip": 2.0}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "LeakyRelu", "ScaledTanh", "Sigmoid", "Elu", "Affine"],
                "activation_alpha": [0.3, 0.1, 1.5, 0.8, 0.5],
                "activation_beta": [0.4, 0.7, 0.1],
            },
        ),
    ],
)
def test_attributes(op_type, attributes):
    check(*layer(op_type, operands(op_type), **attributes))


@pytest.mark.parametrize("op_type", GATES)
@pytest.mark.parametrize("batch", [3, 13])
def test_batch_first_and_float64(op_type, batch):
    inputs = operands(op_type, batch=batch)
    y, *states = run(*layer(op_type, inputs), engine=onnxruntime)
    swapped = [x.swapaxes(0, 1).copy() if index in (0, 5, 6) else x for index, x in enumerate(inputs)]
    check(*layer(op_type, swapped, layout=1), [y.transpose(2, 0, 1, 3), *(x.swapaxes(0, 1) for x in states)])
    wide = [x if x.dtype == np.int32 else x.astype(np.float64) for x in inputs]
    check(*layer(op_type, wide), [x.astype(np.float64) for x in [y, *states]])


@pytest.mark.parametrize(("batch", "hidden"), [(1, 64), (3, 64), (7, 64), (25, 64), (25, 200)])
def test_threads_change_no_bit(batch, hidden):
    model, feed = layer("LSTM", operands("LSTM", steps=20, hidden=hidden, batch=batch), constant=WEIGHTS)
    check(model, feed)
    assert_same(run(model, feed, threads=2), run(model, feed, threads=1), rtol=0, atol=0)


def test_no_steps_and_bad_lengths():
    inputs = operands("GRU", steps=0)
    check(*layer("GRU", inputs[:4]), [normal(0, 2, 3, 6), np.zeros((2, 3, 6), np.float32)])
    with pytest.raises(Exception, match="length 2 is outside"):
        run(*layer("GRU", inputs))
