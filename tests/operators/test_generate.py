"""Operators that make tensors, and Fourier transforms."""

import numpy as np
import pytest
from support import assert_same, check, ints, normal, one_node, run, session


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64, np.float32, np.float64])
@pytest.mark.parametrize("bounds", [(0, 5, 1), (7, -300, -2), (3, 3, 1), (5, 0, 2), (0, 1000, 3)])
def test_range(dtype, bounds):
    check(*one_node("Range", *map(dtype, bounds)))


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_range_needs_a_step(dtype):
    with pytest.raises(Exception, match=r"must not be 0|has no end"):
        run(*one_node("Range", dtype(0), dtype(4), dtype(0)))


@pytest.mark.parametrize("diagonal", [-9, -1, 0, 2, 2**63 - 1])
def test_diagonals(diagonal):
    x, near = normal(2, 4, 5), min(diagonal, 99)
    check(*one_node("Trilu", x, np.int64(diagonal)), [np.triu(x, near)])
    check(*one_node("Trilu", x, np.int64(diagonal), upper=0), [np.tril(x, near)])
    check(*one_node("EyeLike", x[0], k=diagonal), [np.eye(4, 5, near, np.float32)])


def test_one_hot_ignores_what_is_out_of_range():
    check(*one_node("OneHot", ints(0, -1, 3, -4).reshape(2, 2), np.int64(3), ints(5, 7), axis=1))


def test_random_numbers_follow_their_distributions():
    (y,) = run(*one_node("RandomNormal", shape=[200, 200], mean=3.0, scale=2.0, seed=1.0))
    np.testing.assert_allclose([y.mean(), y.std()], [3, 2], atol=0.05)
    (y,) = run(*one_node("RandomUniformLike", np.zeros(40000, np.float16), seed=1.0))
    assert (y.dtype, y.min() >= 0, y.max() < 1) == (np.float16, True, True)
    assert abs(y.mean(dtype=np.float64) - 0.5) < 0.01
    (y,) = run(*one_node("Bernoulli", np.tile(np.float32([0, 0.3, 1]), (20000, 1)), seed=1.0))
    np.testing.assert_allclose(y.mean(0), [0, 0.3, 1], atol=0.02)
    (y,) = run(*one_node("Multinomial", np.float32([[0, -np.inf, np.log(3)]]), sample_size=20000, seed=1.0))
    np.testing.assert_allclose(np.bincount(y[0]) / 20000, [0.25, 0, 0.75], atol=0.02)


def test_a_seed_fixes_the_sequence_of_runs():
    model, _ = one_node("RandomUniform", shape=[8], seed=5.0)
    first, second = (
        [running.run(None, {})[0] for _ in range(2)] for running in [session(model), session(model)]
    )
    assert_same(first, second, 0, 0)
    assert (first[0] != first[1]).all()


@pytest.mark.parametrize("length", [1, 6, 11, 17])
def test_fourier_transforms(length):
    x = normal(2, 11, 3, 2, dtype=np.float64)
    signal = x[..., 0] + 1j * x[..., 1]
    for given, attributes, want in [
        (x, {}, np.fft.fft(signal, length, 1)),
        (x, {"inverse": 1}, np.fft.ifft(signal, length, 1)),
        (x[..., :1].copy(), {"onesided": 1}, np.fft.rfft(signal.real, length, 1)),
        (x, {"inverse": 1, "onesided": 1}, np.fft.irfft(signal, length, 1)),
    ]:
        parts = np.stack([want.real, want.imag] if want.dtype.kind == "c" else [want], -1)
        check(*one_node("DFT", given, np.int64(length), np.int64(1), **attributes), [parts], 1e-10, 1e-10)
        narrow = given.astype(np.float32)
        check(*one_node("DFT", narrow, np.int64(length), np.int64(1), **attributes), [np.float32(parts)])


def test_short_time_transform():
    check(*one_node("STFT", normal(2, 700, 1), np.int64(37), normal(64)), atol=1e-4)
    x, window = normal(2, 1000, 2), normal(400)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0] + 1j * x[..., 1], 400, 1)[:, ::16]
    want = np.fft.fft(frames * window.astype(np.float64))
    parts = np.float32(np.stack([want.real, want.imag], -1))
    check(*one_node("STFT", x, np.int64(16), window, onesided=0), [parts], atol=1e-4)
