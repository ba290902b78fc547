"""Outputs in the caller's memory, and values that share theirs."""

import gc
import json
import weakref

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_same, normal, one_node, session

import sardonyx
from sardonyx import OrtValue

CAPACITY = 6


def decoder(attributes=""):
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        step (float[2, new, 32] q, float[2, new, 16] k, float[2, 2, past, 8] old_keys, float[2, 2, past, 8] old_values,
              int32[2] last, int32 total) => (float[?, ?, ?] y, float[?, ?, ?, ?] keys, float[?, ?, ?, ?] values)
        {{ v = Neg(k) y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2 {attributes}>(
            q, k, v, old_keys, old_values, last, total) }}""")


def steps(counts, shortfall):
    for tokens, total in zip(counts, np.cumsum(counts), strict=True):
        given = {"q": normal(2, tokens, 32, seed=total), "k": normal(2, tokens, 16, seed=total)}
        yield given | {
            "last": np.int32([total - 1, total - 1 - shortfall]),
            "total": np.array(total, np.int32),
        }


def run_in_place(loaded, feed, caches):
    binding = loaded.io_binding()
    binding.bind_output("y")
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for name, cache in caches.items():
        memory = "cpu", 0, np.float32, cache.shape, cache.ctypes.data
        binding.bind_input(f"old_{name}", *memory)
        binding.bind_output(name, *memory)
    loaded.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()[0]


@pytest.mark.parametrize("shortfall", [0, 1])
def test_a_shared_cache_gets_only_its_new_rows(shortfall, tmp_path):
    options = sardonyx.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    ours, theirs = sardonyx.InferenceSession(decoder(), options), session(decoder(), engine=onnxruntime)
    # Spare rows that were read would spoil the results, and ones that were written would lose their NaNs.
    caches = {name: np.full((2, 2, CAPACITY, 8), np.nan, np.float32) for name in ("keys", "values")}
    expected = {name: np.zeros_like(cache) for name, cache in caches.items()}
    for feed in steps([3, 1, 1], shortfall):
        real = feed["q"].shape[1] - shortfall or 1
        assert_same(
            run_in_place(ours, feed, caches)[:, :real], run_in_place(theirs, feed, expected)[:, :real]
        )
    for name, cache in caches.items():
        assert_same(cache[:, :, : 5 - shortfall], expected[name][:, :, : 5 - shortfall])
        assert np.isnan(cache[:, :, 5:]).all()
    with open(ours.end_profiling()) as trace:
        runs = [event["args"] for event in json.load(trace)["traceEvents"] if event["name"] == "model_run"]
    assert runs == [{"copied_output_bytes": 0, "plans_made": 0}] * 3


def test_a_shared_cache_evicts_in_place():
    loaded = session(decoder(", local_window_size=3, sliding_window_cache=1"))
    caches = {name: np.zeros((2, 2, CAPACITY, 8), np.float32) for name in ("keys", "values")}
    keys, values = (cache.copy() for cache in caches.values())
    for feed in steps([9, 1, 1, 1, 1, 1, 1], 0):
        y, keys, values = loaded.run(None, feed | {"old_keys": keys, "old_values": values})
        assert_same(run_in_place(loaded, feed, caches), y, rtol=0, atol=0)


def test_a_cache_that_evicts_cannot_be_truncated():
    state = session(decoder(", local_window_size=3, sliding_window_cache=1")).carry(
        {"keys": "old_keys", "values": "old_values"}
    )
    state.run(next(steps([9], 0)))
    with pytest.raises(sardonyx.errors.InvalidArgument, match="cannot be truncated"):
        state.truncate(1)


def test_a_longer_cache_may_start_where_the_old_one_lies():
    model, _ = one_node("Concat", normal(2, 2), normal(2, 1), axis=1)
    loaded, memory = session(model), np.arange(6, dtype=np.float32)
    binding = loaded.io_binding()
    binding.bind_cpu_input("x0", memory[:4].reshape(2, 2))
    binding.bind_cpu_input("x1", np.float32([[8], [9]]))
    binding.bind_ortvalue_output("y0", OrtValue.ortvalue_from_numpy(memory.reshape(2, 3)))
    loaded.run_with_iobinding(binding)
    assert memory.tolist() == [0, 1, 8, 2, 3, 9]


@pytest.mark.parametrize("target", [np.zeros(3, "f"), np.zeros((1, 2), "f"), np.zeros(2, "i")], ids=str)
def test_a_buffer_that_does_not_fit_is_refused(target):
    model, feed = one_node("Neg", normal(2))
    loaded = session(model)
    binding = loaded.io_binding()
    binding.bind_cpu_input("x0", feed["x0"])
    binding.bind_ortvalue_output("y0", OrtValue.ortvalue_from_numpy(target))
    with pytest.raises(
        sardonyx.errors.InvalidArgument, match=r"output `y0` is float32\[2\], which does not fit"
    ):
        loaded.run_with_iobinding(binding)
    with pytest.raises(sardonyx.errors.InvalidArgument, match="address .* is 0"):
        binding.bind_output("y0", "cpu", 0, np.float32, [2], 0)


@pytest.mark.parametrize(
    "dtype", [np.float32, np.bool_, np.int64, np.complex128, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]
)
def test_dlpack_shares_memory_until_its_last_user_is_gone(dtype):
    array = np.arange(6).astype(dtype)
    alive, value = (
        weakref.ref(array),
        OrtValue.from_dlpack(OrtValue.ortvalue_from_numpy(array)._ortvalue.to_dlpack()),
    )
    assert (value.data_ptr(), value.numpy().dtype) == (array.ctypes.data, dtype)
    del array
    assert alive() is not None and value.numpy().tolist() == np.arange(6).astype(dtype).tolist()
    del value
    gc.collect()
    assert alive() is None


def test_dlpack_crosses_to_and_from_other_libraries():
    array = normal(2, 3)
    ours, theirs = (engine.OrtValue.ortvalue_from_numpy(array) for engine in (sardonyx, onnxruntime))
    crossed = [
        np.from_dlpack(ours),
        onnxruntime.OrtValue.from_dlpack(ours).numpy(),
        OrtValue.from_dlpack(theirs).numpy(),
    ]
    assert_same(
        [*crossed, OrtValue.from_dlpack(array.T[::-1]).numpy()], [array] * 3 + [array.T[::-1]], rtol=0, atol=0
    )
