"""Attention operators with random options agree with ONNX Runtime. `random_attention.py` can try many more."""

import pytest
from random_attention import compare

BATCH = 50


@pytest.mark.parametrize("first", range(0, 6 * BATCH, BATCH))
def test_random_attention(first):
    for seed in range(first, first + BATCH):
        compare(seed)
