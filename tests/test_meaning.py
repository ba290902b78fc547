"""An optimisation may round differently, but may not change what a model means."""

import numpy as np
import pytest
from support import assert_same, check, normal, one_node, planned_operators, run
from test_fusions import SCORES, WEIGHTED, model_of

LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize(
    "masks",
    [
        "a = Where(causal, p, lowest) s = Where(real, a, lowest)",
        "a = Add(p, padding) s = Where(causal, a, lowest)",
        "a = Where(real, p, lowest) b = Div(a, three) s = Where(causal, b, lowest)",
        "a = Where(causal, p, minus_inf) s = Where(real, a, padding)",
    ],
)
def test_a_masked_score_is_replaced(masks):
    real = np.array([[[[False, False, True, True, True]]]])
    feed = {name: normal(1, 2, 5, 8, seed=seed) for seed, name in enumerate("qkv")}
    if "Add" not in masks:
        feed["k"][0, :, 0], feed["k"][0, :, 1] = np.nan, np.inf
    weights = {"causal": np.tri(5, dtype=bool), "real": real, "padding": np.where(real, 0, LOWEST)}
    model, feed = model_of(f"{SCORES} {masks} {WEIGHTED}", weights, **feed)
    assert planned_operators(model) == ["sardonyx.Attention"]
    assert np.isfinite(run(model, feed)[0]).all()
    check(model, feed)


HALVES = {"third": np.float16(1 / 3), "large": np.float16(6e4), "all": np.arange(40)}


@pytest.mark.parametrize(
    ("body", "truth"),
    [
        ("a = Mul(x, third) g = Gather<axis=1>(a, all) y = Equal(a, g)", True),
        ("a = Mul(x, third) g = Gather<axis=1>(a, all) d = Sub(a, g) m = Mul(d, large) y = Cast<to=9>(m)", False),
        ("a = Mul(x, large) y = IsInf(a)", True),
        ("a = Mul(x, large) b = Mul(a, third) t = Transpose(b) y = IsInf(t)", True),
        ("a = Mul(x, large) d = Sub(a, a) y = IsNaN(d)", True),
    ],
)  # fmt: skip
def test_a_half_is_the_same_to_all_its_readers(body, truth):
    model, feed = model_of(body, HALVES, x=np.float16(np.linspace(1.5, 2.5, 120).reshape(3, 40)))
    assert (run(model, feed)[0] == truth).all()


def test_an_output_in_halves_is_what_the_next_node_reads():
    model, feed = model_of("y0 = Mul(x, third) y1 = Sub(y0, x)", HALVES, x=normal(3, 40, dtype=np.float16))
    product, difference = run(model, feed)
    assert_same(difference, product - feed["x"], 0, 0)


@pytest.mark.parametrize(
    ("body", "want"),
    [
        ("p = MatMul(x, W) y = Div(p, prime)", lambda x: x),
        ("d = Div(x, six) s = Add(x, three) c = Clip(s, zero, six) y = Mul(d, c)", lambda x: x / 6 * np.clip(x + 3, 0, 6)),
        ("s = Add(x, three) c = Clip(s, zero, six) y = Mul(x, c)", lambda x: x * np.clip(x + 3, 0, 6)),
        ("p = MatMul(x, quarter) a = Add(p, shift) y = Add(a, back)", lambda x: np.round(x / 4)),
        ("a = Mul(x, huge) b = Mul(a, vast) c = Mul(b, vast) d = Mul(c, vast) y = Mul(d, tiny)", lambda x: np.where(x == 0, 0, np.copysign(np.inf, x))),
    ],
)  # fmt: skip
def test_an_exact_result_stays_exact(body, want):
    numbers = {"prime": 41, "W": 41 * np.eye(8), "quarter": np.eye(8) / 4, "shift": 3 << 22, "back": -3 << 22}
    numbers |= {"huge": 2.0**20, "vast": 2.0**36, "tiny": 2.0**-36}
    x = np.arange(-16, 48, dtype=np.float32).reshape(8, 8)
    model, feed = model_of(body, {name: np.float32(value) for name, value in numbers.items()}, x=x)
    [y] = run(model, feed)
    # HardSwish has its own rounding where it is not linear.
    is_linear = np.abs(x) >= 3 if "Div(x, six)" in body else np.full(x.shape, True)
    assert_same(y[is_linear], np.float32(want(x))[is_linear], 0, 0)


@pytest.mark.parametrize("filler", [-1e4, -1e9, LOWEST, np.nan, np.inf])
@pytest.mark.parametrize("constant", [[1], []])
@pytest.mark.parametrize("shape", [(2, 16, 13, 15), (2, 32, 140)])
def test_a_convolution_reads_only_its_window(shape, constant, filler):
    x, weights = normal(*shape), normal(shape[1], shape[1], *[3] * (len(shape) - 2)) / 10
    model, feed = one_node("Conv", x, weights, constant=constant)
    [want] = run(model, feed, optimize=False)
    x[1, :, ..., 9:] = filler
    [got] = run(model, feed)
    assert_same([got[0], got[1, ..., :7]], [want[0], want[1, ..., :7]], atol=1e-4)


def test_a_filter_hides_what_its_zeros_cover():
    x, weights = normal(1, 16, 12, 12), normal(16, 16, 3, 3) / 10
    x[:, :, 2:], weights[:, :, 2] = -1e9, 0
    model, feed = one_node("Conv", x, weights, constant=[1])
    assert_same(run(model, feed)[0][:, :, 0], run(model, feed, optimize=False)[0][:, :, 0])


def test_plain_execution_convolves_directly():
    """These weights do not look designed, so only the direct method gives this."""
    x, weights = np.round(normal(1, 16, 14, 14)), np.round(normal(16, 16, 3, 3) * 999) / 1024
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    model, feed = one_node("Conv", x, weights, constant=[1])
    assert_same(run(model, feed, optimize=False), [np.einsum("nihwyx,oiyx->nohw", windows, weights)], 0, 0)


@pytest.mark.parametrize("length", [16, 20, 400])
def test_the_spectrum_of_a_windowed_constant_has_a_phase(length):
    window = np.float32(0.5 - 0.5 * np.cos(2 * np.pi * np.arange(length) / length))
    signals = np.repeat(normal(200, 1), length, axis=1)
    [spectrum] = run(*one_node("STFT", signals, np.int64(length), window, constant=[1, 2]))
    true = np.fft.rfft(np.float64(signals) * window)
    assert (spectrum[:, 0].any(-1) | (np.abs(true) < 1e-13)).all()


@pytest.mark.parametrize("length", [3 << 15, 65_537])
@pytest.mark.parametrize("inverse", [0, 1])
def test_a_long_transform_is_right(length, inverse):
    x = normal(1, length, 2)
    want = (np.fft.ifft if inverse else np.fft.fft)(np.float64(x).view(np.complex128), axis=1).view(
        np.float64
    )
    [got] = run(*one_node("DFT", x, inverse=inverse))
    assert_same(got, np.float32(want), atol=1e-5 * np.abs(want).max())
