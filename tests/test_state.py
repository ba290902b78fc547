"""Carried state gives what passing the outputs back by hand gives."""

import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_same, normal, session

import sardonyx

WRITTEN_OUT = """keys = Concat<axis=-2>(old_keys, x) minus = Neg(x) values = Concat<axis=2>(old_values, minus)
    kt = Transpose<perm=[0,1,3,2]>(keys) p = MatMul(x, kt) w = Softmax(p) y = MatMul(w, values)"""
OPERATOR = 'minus = Neg(x) y, keys, values = Attention(x, x, minus, "", old_keys, old_values)'
PAIRS = {"keys": "old_keys", "values": "old_values", "total": "old_total"}


def decoder(body):
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 23]>
        step (float[batch, 3, new, 8] x, float[batch, 3, past, 8] old_keys, float[batch, 3, past, 8] old_values,
              float[batch, 3, 8] old_total, int64 pick) => (float[?, ?, ?, ?] keys, float[?, ?, ?] last, float[?, ?, ?, ?] values, float[?, ?, ?] total)
        {{ {body} last = Gather<axis=2>(y, pick) total = Add(old_total, last) }}""")


def feed(tokens, seed=0):
    return {"x": normal(2, 3, tokens, 8, seed=seed), "pick": np.array(-1)}


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("body", [WRITTEN_OUT, OPERATOR])
def test_a_series_of_runs(body, optimize):
    state, reference = (
        session(decoder(body), optimize).carry(PAIRS),
        session(decoder(body), engine=onnxruntime),
    )
    cache = {
        "old_keys": normal(2, 3, 0, 8),
        "old_values": normal(2, 3, 0, 8),
        "old_total": np.zeros((2, 3, 8), "f"),
    }
    for seed, tokens in enumerate([5, 1, 1, 3, 1]):
        *carried, last = reference.run([*PAIRS, "last"], feed(tokens, seed) | cache)
        cache = dict(zip(PAIRS.values(), carried, strict=True))
        assert_same([*state.run(feed(tokens, seed)), *(state[name] for name in cache)], [last, *carried])


@pytest.mark.parametrize("body", [WRITTEN_OUT, OPERATOR])
def test_the_cache_is_neither_joined_nor_transposed(body):
    operators = session(decoder(body)).carry(PAIRS)._state.planned_operators()
    # The two transposes are of the new rows.
    assert [operators.count(name) for name in ("sardonyx.Extend", "Concat", "Transpose")] == [2, 0, 2]


def test_copies_failures_and_resets_leave_other_series_alone():
    state = session(decoder(WRITTEN_OUT)).carry(PAIRS)
    first = state.run(feed(4))
    twin, restored = state.copy(), state.copy()
    restored.reset()
    assert restored["old_keys"] is None
    for name in PAIRS.values():
        restored[name] = state[name]
    with pytest.raises(sardonyx.errors.InvalidArgument):
        state.run(feed(1, seed=9) | {"pick": np.array(5)})
    state.copy().run(feed(2, seed=8))
    results = [series.run(feed(1, seed=1)) for series in (state, twin, restored)]
    assert_same(results, [results[0]] * 3, rtol=0, atol=0)
    assert state["old_keys"].shape == (2, 3, 5, 8)
    state.reset()
    assert_same(state.run(feed(4)), first, rtol=0, atol=0)


@pytest.mark.parametrize("shortfall", [0, 2])
def test_a_grouped_query_cache_is_carried(shortfall):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        step (float[2, new, 32] q, float[2, new, 16] k, float[2, 2, past, size] old_keys, float[2, 2, past, size] old_values,
              int32[2] last, int32 total) => (float[?, ?, ?] y, float[?, ?, ?, ?] keys, float[?, ?, ?, ?] values)
        { v = Neg(k) y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(q, k, v, old_keys, old_values, last, total) }""")
    plain = session(model)
    state, total = plain.carry({"keys": "old_keys", "values": "old_values"}), 0
    assert "Transpose" not in state._state.planned_operators()
    cache = {"old_keys": normal(2, 2, 0, 8), "old_values": normal(2, 2, 0, 8)}
    for tokens in [5, 1, 1, 1]:
        total += tokens
        given = {"q": normal(2, tokens, 32, seed=total), "k": normal(2, tokens, 16, seed=total)}
        given |= {"last": np.int32([total - 1, total - 1 - shortfall]), "total": np.array(total, np.int32)}
        y, cache["old_keys"], cache["old_values"] = plain.run(None, given | cache)
        assert_same([*state.run(given), *(state[name] for name in cache)], [y, *cache.values()])


CACHES = {"keys": "old_keys", "values": "old_values"}


def cached(body):
    """A state that carries only the caches, and a function that runs it."""
    state = session(decoder(body)).carry(CACHES)
    return state, lambda x: state.run({"x": x, "pick": -1, "old_total": np.zeros((len(x), 3, 8), "f")})[0]


@pytest.mark.parametrize("body", [WRITTEN_OUT, OPERATOR])
def test_truncating_goes_back_and_leaves_a_copy_alone(body):
    (state, run), (_, fresh), x = cached(body), cached(body), normal(2, 3, 6, 8)
    state.truncate(0)
    run(x[:, :, :5])
    twin = state.copy()
    for length in (4, 2):
        state.truncate(length)
        run(x[:, :, 5:])
    state.truncate(2)
    fresh(x[:, :, :2])
    assert_same([run(x[:, :, 4:]), twin["old_keys"]], [fresh(x[:, :, 4:]), x[:, :, :5]])
    with pytest.raises(sardonyx.errors.InvalidArgument, match="`old_keys` has only 4 rows, not 5"):
        state.truncate(5)


def test_a_value_that_is_replaced_cannot_be_truncated():
    state = session(decoder(OPERATOR)).carry(PAIRS)
    state.run(feed(3))
    with pytest.raises(sardonyx.errors.InvalidArgument, match="`old_total` cannot be truncated"):
        state.truncate(1)
    assert state["old_keys"].shape == (2, 3, 3, 8)


@pytest.mark.parametrize("order", [[1, 0], [1, 1], [0, 1, 1], [1]])
def test_reordering_moves_every_carried_value(order):
    state = session(decoder(WRITTEN_OUT)).carry(PAIRS)
    state.run(feed(3))
    expected = state.copy()
    for name in PAIRS.values():
        expected[name] = state[name][order]
    with pytest.raises(sardonyx.errors.InvalidArgument, match="has no item 2"):
        state.reorder([0, 2])
    state.reorder(np.array(order))
    step = {"x": normal(len(order), 3, 1, 8), "pick": -1}
    assert_same(
        [*state.run(step), state["old_total"]], [*expected.run(step), expected["old_total"]], rtol=0, atol=0
    )


GROUPED = """q = Transpose<perm=[0,2,1,3]>(x) flat = Constant<value_ints=[0, 0, 24]>() rows = Reshape(q, flat)
    one = Constant<value_int=1>() seen = Shape<start=2, end=3>(old_keys) new_rows = Shape<start=2, end=3>(x)
    all = Add(seen, new_rows) end = Sub(all, one) batch_size = Shape<end=1>(x) ends = Expand(end, batch_size)
    lengths = Cast<to=6>(ends) length = Cast<to=6>(all)
    joined, keys, values = com.microsoft.GroupQueryAttention<num_heads=3, kv_num_heads=3>(
        rows, rows, rows, old_keys, old_values, lengths, length)
    split = Constant<value_ints=[0, 0, 3, 8]>() heads = Reshape(joined, split) y = Transpose<perm=[0,2,1,3]>(heads)"""


@pytest.mark.parametrize("body", [WRITTEN_OUT, OPERATOR, GROUPED])
def test_a_cache_of_halves_is_read_where_it_is(body):
    model, options = decoder(body), sardonyx.SessionOptions()
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    options.half_precision_cache = True
    halved = sardonyx.InferenceSession(model.SerializeToString(), options).carry(PAIRS)
    whole = session(model).carry(PAIRS)
    for seed, tokens in enumerate([5, 1, 1, 3, 1]):
        # Inputs that 16 bits hold exactly leave nothing to round.
        inputs = feed(tokens, seed)
        inputs["x"] = inputs["x"].astype(np.float16).astype(np.float32)
        assert_same(halved.run(inputs), whole.run(inputs))
    for name in PAIRS.values():
        halved[name] = whole[name] + 1e-5
    assert_same([halved["old_total"]], [whole["old_total"] + 1e-5])
    np.testing.assert_array_equal(halved["old_keys"], (whole["old_keys"] + 1e-5).astype(np.float16))
    # Only the new rows are cast.
    casts = [own._state.planned_operators().count("Cast") for own in (halved, whole)]
    assert casts[0] - casts[1] <= 2
    assert "Concat" not in halved._state.planned_operators()
