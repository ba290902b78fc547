"""The published all-MiniLM-L6-v2 sentence encoder, against ONNX Runtime."""

from collections import Counter

import numpy as np
import onnxruntime
import pytest
from real_models import fetch
from support import assert_same, session

import sardonyx


@pytest.fixture(scope="module")
def ours():
    return session(fetch("minilm"))


@pytest.fixture(scope="module")
def theirs():
    return session(fetch("minilm"), optimize=False, engine=onnxruntime)


def tokens(batch, length):
    """Random tokens, padded so that each row after the first is shorter."""
    ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    mask = np.arange(length) < np.linspace(length, 1, batch)[:, None]
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": ids % 2}


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (1, 16), (3, 37), (8, 128), (1, 512), (2, 5)])
def test_one_session_serves_any_batch_and_length(ours, theirs, batch, length):
    feed = tokens(batch, length)
    assert_same(ours.run(None, feed), theirs.run(None, feed), atol=2e-5)


def test_the_plan_is_fused_and_computes_no_shape(ours):
    operators = Counter(ours._session.planned_operators())
    fused = {name: operators.pop(f"sardonyx.{name}") for name in ("MatMul", "MatMuls", "Attention", "Norm")}
    assert fused == {"MatMul": 18, "MatMuls": 6, "Attention": 6, "Norm": 13}
    # What is left looks up the embeddings and turns the mask into numbers.
    assert set(operators) <= {"Gather", "Slice", "Cast", "sardonyx.Chain"}
    assert operators["Gather"] == 3


def test_results_do_not_depend_on_the_thread_count():
    feed = tokens(3, 37)
    one, three = (session(fetch("minilm"), threads=threads).run(None, feed) for threads in (1, 3))
    assert_same(one, three, rtol=0, atol=0)


def test_too_long_an_input_is_refused_by_name(ours):
    with pytest.raises(sardonyx.SardonyxError) as refusal:
        ours.run(None, tokens(1, 513))
    assert "input `input_ids` is too long: sequence_length is 513" in str(refusal.value)
    assert "needs sequence_length <= 512" in str(refusal.value)


def test_a_mask_that_contradicts_the_batch_name_is_broadcast_with_one_warning(ours, theirs, capfd):
    feed = tokens(3, 10)
    feed["attention_mask"] = feed["attention_mask"][1:2]
    for _ in range(2):
        assert_same(ours.run(None, feed), theirs.run(None, feed), atol=2e-5)
    warning = "warning: batch_size is 3 in input `input_ids` but 1 in input `attention_mask`\n"
    assert capfd.readouterr().err == warning


def test_the_quantised_model_is_as_near_the_float_one_as_in_onnx_runtime(theirs):
    feed = tokens(2, 32)
    [exact] = theirs.run(None, feed)
    runs = (
        session(fetch("minilm_int8"), engine=engine).run(None, feed) for engine in (sardonyx, onnxruntime)
    )
    our_error, their_error = (np.linalg.norm(result - exact) / np.linalg.norm(exact) for [result] in runs)
    assert our_error <= 1.1 * their_error
