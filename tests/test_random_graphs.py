"""Random graphs give the same results optimised and plain, on any threads, and in ONNX Runtime.

`SARDONYX_RANDOM_GRAPHS` sets how many are tried.
"""

import os

import numpy as np
import onnxruntime
import pytest
from random_graphs import Generator
from support import assert_same, run

COUNT = int(os.environ.get("SARDONYX_RANDOM_GRAPHS", "1000"))
BATCH = 100


@pytest.mark.parametrize("first", range(0, COUNT, BATCH))
def test_random_graphs(first):
    for seed in range(first, first + BATCH):
        model, feed = Generator(seed).model()
        want = run(model, feed, optimize=False, threads=1, engine=onnxruntime)
        atol = 1e-4 * max(1, *(np.abs(output).max() for output in want))
        try:
            assert_same(run(model, feed, optimize=False), want, atol=atol)
            assert_same(run(model, feed, "symbolic"), want, atol=atol)
            assert_same(optimised := run(model, feed, threads=1), want, atol=atol)
            assert_same(run(model, feed, threads=3), optimised, rtol=0, atol=0)
        except Exception as error:
            raise AssertionError(f"the graph of seed {seed} fails") from error
