#!/usr/bin/env python3
"""Times MiniLM on a batch that is two thirds padding, with and without `skip_padding`: `padding.py`."""

import statistics
from typing import Any

import numpy as np
import op_race
import zoo

import sardonyx

TEXTS, LENGTH, THREADS = 16, 128, 2


def skipping(model: bytes) -> Any:
    options = sardonyx.SessionOptions()
    options.intra_op_num_threads, options.skip_padding = THREADS, True
    return sardonyx.InferenceSession(model, options)


def main() -> None:
    model = (zoo.build("minilm", zoo.minilm) / "model.onnx").read_bytes()
    feed, lengths = zoo.tokens(TEXTS, LENGTH), [LENGTH, *np.linspace(10, 64, TEXTS - 1).astype(int)]
    is_real = np.arange(LENGTH) < np.array(lengths)[:, None]
    feed["attention_mask"] = is_real.astype(np.int64)
    theirs = op_race.open_session("onnxruntime", model, THREADS)
    [expected] = theirs.run(None, feed)
    print(f"{is_real.mean():.0%} of the tokens are real")
    for name, ours in (
        ("as it is", op_race.open_session("sardonyx", model, THREADS)),
        ("skip_padding", skipping(model)),
    ):
        error = np.abs(ours.run(None, feed)[0] - expected)[is_real].max()
        speed_up = statistics.median(
            op_race.burst(theirs, feed) / op_race.burst(ours, feed) for _ in range(5)
        )
        print(f"{name:14} {speed_up:5.2f}x ONNX Runtime, at most {error:.0e} from it at the real positions")


if __name__ == "__main__":
    main()
