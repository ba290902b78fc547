"""Quantising and comparing models."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from support import build, normal, session
from test_cli import command

import sardonyx
from sardonyx.errors import Fail, SardonyxError


def error_on_both_engines(model, quantized, feed):
    onnx.checker.check_model(quantized, full_check=True)
    want = session(model).run(None, feed)[0].astype(np.float64)
    results = [session(quantized, engine=engine).run(None, feed)[0] for engine in (sardonyx, onnxruntime)]
    return max(np.linalg.norm(got - want) / np.linalg.norm(want) for got in results)


def floats(*shape, dtype=np.float32):
    return lambda seed: {"x": normal(32, *shape, seed=seed).astype(dtype)}


def layers(**options):
    text = "(float[n, 128] x) => (float[n, 64] y) { h = MatMul(x, A)  r = Relu(h)  y = MatMul(r, B) }"
    return build(text, **{"A": (128, 256), "B": (256, 64), **options})


MODELS = {
    "products in an old opset": (layers(opset=9), floats(128)),
    "gemm of a ragged depth": (
        build("(float[n, 75] x) => (float[n, 40] y) { t = Transpose(x)  y = Gemm<transA = 1, transB = 1, alpha = 0.5, beta = 2.0>(t, W, C) }",
              opset=21, W=(40, 75), C=(40,)),
        floats(75),
    ),
    "a table that is also the last layer": (
        build("(int64[n, 5] x) => (float[n, 5, 90] y) { e = Gather(E, x)  t = Transpose(E)  y = MatMul(e, t) }", E=(90, 128)),
        lambda seed: {"x": np.random.default_rng(seed).integers(-90, 90, (32, 5))},
    ),
    "convolutions": (
        build("""(float[n, 16, 6, 6] x) => (float[n, 8, 7, 7] y) { a = Conv<pads = [1, 1, 1, 1]>(x, A, C)  r = Relu(a)
              b = Conv<group = 4, pads = [1, 1, 1, 1]>(r, B)  y = ConvTranspose(b, T) }""",
              A=(32, 16, 3, 3), C=(32,), B=(32, 8, 3, 3), T=(32, 8, 2, 2)),
        floats(16, 6, 6),
    ),
    "a weight that branches share": (
        build("""(float[n, 64] x) => (float[n, 64] y) <float zero = {0}> { s = ReduceMax<keepdims = 0>(x)  c = Greater(s, zero)
              y = If(c) <then_branch = a () => (float[n, 64] p) { p = MatMul(x, W) },
                         else_branch = b () => (float[n, 64] q) { m = Neg(x)  q = MatMul(m, W) }> }""", W=(64, 64)),
        floats(64),
    ),
    "recurrent": (
        build("(float[t, 1, 32] x) => (float[t, 1, 1, 32] y) { y = LSTM<hidden_size = 32>(x, W, R) }", W=(1, 128, 32), R=(1, 128, 32)),
        floats(1, 32),
    ),
    "16-bit": (
        build("(float16[n, 64] x) => (float16[n, 64] y) { y = Gemm(x, W, C) }", dtype=np.float16, W=(64, 64), C=(64,)),
        floats(64, dtype=np.float16),
    ),
}  # fmt: skip


def weight_bytes(model):
    return sum(numpy_helper.to_array(own).nbytes for own in model.graph.initializer)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("recipe", "most"), [("fp16", 1e-3), ("int8", 0.03), ("int4", 0.15)])
def test_recipes(name, recipe, most):
    model, feed = MODELS[name]
    if (name, recipe) == ("16-bit", "fp16"):
        with pytest.raises(SardonyxError, match="16 bits already"):
            sardonyx.quantize(model, to=recipe)
        return
    for samples in ((), feed(1)):
        result = sardonyx.quantize(model, samples, to=recipe)
        assert 0 < error_on_both_engines(model, result.model, feed(2)) < most
        assert weight_bytes(result.model) < (
            0.6 if name == "16-bit" or recipe == "fp16" else 0.33
        ) * weight_bytes(model)
        assert (result.comparison is None) == (samples == ())


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("goal", "budget"), [("size", 0.03), ("size", 0.2), ("speed", 0.03)])
def test_a_search_keeps_its_budget_on_other_inputs(name, goal, budget):
    model, feed = MODELS[name]
    result = sardonyx.quantize(model, [feed(1), feed(3)], max_error=budget, goal=goal)
    assert 0 < result.comparison.error <= budget
    assert error_on_both_engines(model, result.model, feed(2)) <= budget
    assert weight_bytes(result.model) < 0.6 * weight_bytes(model) or goal == "speed"


def test_a_larger_budget_gives_a_smaller_file():
    results = [
        sardonyx.quantize(layers(), floats(128)(1), max_error=most, goal="size") for most in (1e-3, 0.02, 0.3)
    ]
    shares = [weight_bytes(result.model) / weight_bytes(layers()) for result in results]
    assert shares[0] == 0.5 and 0.25 < shares[1] < 0.27 and shares[2] < 0.14


def test_outlier_channels_are_evened_out():
    loud = np.where(np.arange(256) % 50 == 0, 200, 1).astype(np.float32)
    model = build(
        "(float[n, 256] x) => (float[n, 512] y) { y = MatMul(x, W) }", W=normal(256, 512) / loud[:, None]
    )
    seen, unseen = ({"x": normal(1024, 256, seed=seed) * loud} for seed in (1, 2))
    result = sardonyx.quantize(model, seen, max_error=0.03)
    assert result.layers[0].is_smoothed and "activations" in result.layers[0].form
    assert error_on_both_engines(model, result.model, unseen) < 0.03
    assert error_on_both_engines(model, sardonyx.quantize(model, to="int8").model, unseen) > 0.1


def test_a_sensitive_weight_is_kept_with_its_reason():
    text = """(float[n, 64] x) => (float[n, 64] y) { a = MatMul(x, Mild)  b = MatMul(x, Touchy)  s = Sin(b)  y = Add(a, s) }"""
    model = build(text, Mild=(64, 64), Touchy=normal(64, 64) * 1000)
    result = sardonyx.quantize(model, floats(64)(1), max_error=0.02, goal="size")
    mild, touchy = sorted(result.layers, key=lambda layer: layer.weight)
    assert mild.form and touchy.form is None and "too sensitive" in touchy.reason


def test_weights_that_a_form_cannot_hold_are_kept():
    [huge, _] = sardonyx.quantize(layers(A=normal(128, 256) * 1e5), to="fp16").layers
    [endless, _] = sardonyx.quantize(layers(A=np.full((128, 256), np.inf)), to="int8").layers
    assert "range of float16" in huge.reason and "infinity" in endless.reason


def test_what_progress_raises_ends_the_work():
    with pytest.raises(ZeroDivisionError):
        sardonyx.quantize(layers(), to="int8", progress=lambda stage, done, total: 1 / done)


def test_a_budget_that_nothing_fits_writes_nothing(tmp_path):
    onnx.save(layers(), model := tmp_path / "model.onnx")
    (folder := tmp_path / "samples").mkdir()
    for seed in range(4):
        np.save(folder / f"{seed}.npy", floats(128)(seed)["x"])
    arguments = ["quantize", model, "-o", out := tmp_path / "out.onnx", "-i", folder, "--max-error"]
    assert "no quantised form" in command(*arguments, 1e-7, status=1).stderr and not out.exists()
    report = json.loads(command(*arguments, "5%", "--for", "size", "--json").stdout)
    assert report["error"] <= 0.05 and report["after"]["bytes"] == out.stat().st_size
    with pytest.raises(Fail, match="above the 0.01"):
        sardonyx.quantize(layers(), floats(128)(1), to="int4", max_error=0.01)


def test_compare_gives_the_figures_of_numpy_and_where_the_models_part():
    first, feed = layers(), floats(128)(1)
    second = layers(B=numpy_helper.to_array(first.graph.initializer[1]) + normal(256, 64) / 20)
    want, got = (session(model).run(None, feed)[0] for model in (first, second))
    result = sardonyx.compare(first, second, feed)
    [y], lengths = result.outputs, np.linalg.norm(want, axis=1) * np.linalg.norm(got, axis=1)
    assert y.error == pytest.approx(np.linalg.norm(got - want) / np.linalg.norm(want), rel=1e-4)
    assert y.cosine == pytest.approx(np.mean((want * got).sum(1) / lengths), rel=1e-4)
    assert y.top1_agreement == np.mean(want.argmax(1) == got.argmax(1)) < 1
    assert [own.name for own in result.first_differences] == ["y"]
    assert [
        own.name for own in sardonyx.compare(first, layers(A=normal(128, 256)), feed).first_differences
    ] == ["h", "r", "y"]
    assert sardonyx.compare(first, sardonyx.convert(first, rename={"x": "a", "y": "b"}), feed).error == 0


def test_padded_positions_do_not_count():
    signature = "(float[n, t, 4] x, int64[n, t] attention_mask) => (float[n, t, 4] y) <int64[1] last = {2}>"
    kept = build(f"{signature} {{ y = Identity(x) }}")
    zeroed = build(
        f"{signature} {{ m = Cast<to = 1>(attention_mask)  u = Unsqueeze(m, last)  y = Mul(x, u) }}"
    )
    feed = {"x": normal(2, 4, 4), "attention_mask": [[1, 1, 0, 0], [1, 1, 1, 0]]}
    assert sardonyx.compare(kept, zeroed, feed).error == 0
    assert sardonyx.compare(kept, build(f"{signature} {{ y = Neg(x) }}"), feed).error == pytest.approx(2)
