"""Random graphs give the same results in every way of running them. `bench/stress.py` tries many more."""

import pytest
from differential import compare

BATCH = 100


@pytest.mark.parametrize("first", range(0, 5 * BATCH, BATCH))
def test_random_graphs(first):
    for seed in range(first, first + BATCH):
        try:
            compare(seed)
        except Exception as error:
            raise AssertionError(f"the graph of seed {seed} fails") from error
