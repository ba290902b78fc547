"""Graphs as PyTorch's exporters write them give ONNX Runtime's results, at two sizes from one session."""

import numpy as np
import onnxruntime
import pytest
from skeletons import FOLDER, restore
from support import assert_same, session


@pytest.mark.parametrize("path", sorted(FOLDER.iterdir()), ids=lambda path: path.name.partition(".")[0])
def test_an_exported_architecture_is_right(path):
    model, feeds = restore(path)
    ours, theirs = session(model), session(model, optimize=False, engine=onnxruntime)
    assert len(feeds) == 2
    for feed in feeds:
        [want] = theirs.run(None, feed)
        assert np.ptp(want) > 0
        assert_same(ours.run(None, feed), [want], rtol=0, atol=1e-4 * np.abs(want).max())
