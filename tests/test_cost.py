"""Forecasts of memory and arithmetic."""

import json
import subprocess
import sys

import onnx
import pytest
from onnx import helper
from support import make_model, normal, session
from test_cli import command
from test_shapes import BRANCHES, parse

import sardonyx
from sardonyx.shapes import fit, forecast

MEASURE = """
import re, sys, numpy as np, sardonyx
def status(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
feed = {"x": np.ones((int(sys.argv[2]), 16), np.float32)}
before = status("VmRSS")
outputs = sardonyx.InferenceSession(sys.argv[1]).run(None, feed)
print(status("VmHWM") - before)
"""


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    """Maps `[rows, 16]` to `[rows, 1024]` to `[rows, 32]`."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["wide"]),
        helper.make_node("MatMul", ["wide", "v"], ["y"]),
    ]
    model = make_model(nodes, {"x": normal(1, 16)}, ["y"], {"w": normal(16, 1024), "v": normal(1024, 32)})
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    onnx.save(model, path := tmp_path_factory.mktemp("cost") / "model.onnx")
    return path


def test_figures_and_formulas(layers):
    cost = forecast(session(layers), {"rows": 100})
    assert (cost.arena_bytes, cost.output_bytes) == (100 * 1024 * 4, 100 * 32 * 4)
    assert cost.weight_bytes == pytest.approx(48 * 1024 * 4, rel=0.1)
    assert cost.peak_bytes == cost.peak_formula.evaluate({"rows": 100})
    assert (cost.operations, str(cost.operations_formula)) == (100 * 98304, "98304*rows")
    assert [(x.name, str(x.formula)) for x in cost.tensors] == [("wide", "4096*rows"), ("y", "128*rows")]
    assert forecast(session(layers), {"rows": 0}).arena_bytes == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_peak_is_the_growth_of_the_process(layers):
    rows = 100_000
    growth = int(subprocess.check_output([sys.executable, "-c", MEASURE, layers, str(rows)]))
    assert forecast(session(layers), {"rows": rows}).peak_bytes == pytest.approx(growth, rel=0.1)


def test_fit_is_the_largest_size_within_the_budget(layers):
    loaded = session(layers)
    rows = fit(loaded, 2**30).dims["rows"]
    assert (
        forecast(loaded, {"rows": rows}).peak_bytes <= 2**30 < forecast(loaded, {"rows": rows + 1}).peak_bytes
    )
    with pytest.raises(sardonyx.SardonyxError, match="no rows fits"):
        fit(loaded, 1000)


def test_fit_keeps_to_the_limits():
    blocks = parse("""g (float[n] x) => (float[?, ?] y) <int64[2] to = {-1, 24}> { y = Reshape(x, to) }""")
    pooled = parse("g (float[1, 1, n] x) => (float[] y) { y = MaxPool <kernel_shape = [3000]> (x) }")
    short = parse("g (float[n] x, float[700] t) => (float[] y) { k = Shape(x) y, i = TopK(t, k) }")
    assert fit(session(blocks), 2**20).dims["n"] % 24 == 0
    assert fit(session(pooled), 2**20).dims["n"] > 3000
    assert fit(session(short), 2**30).dims == {"n": 700}
    with pytest.raises(sardonyx.SardonyxError, match="n <= 700"):
        forecast(session(short), {"n": 701})


def test_sizes_that_depend_on_the_data_are_bounded_or_given():
    loaded = session(parse("g (float[n, 3] x) => (int64[?, ?] y) { y = NonZero(x) }"))
    cost = forecast(loaded, {"n": 10})
    assert (cost.bounded, cost.output_bytes) == ({"NonZero_n": 30}, 2 * 30 * 8)
    assert forecast(loaded, {"n": 10, "NonZero_n": 4}).output_bytes == 2 * 4 * 8
    unbounded = session(parse("g (int64[1] size) => (float[?] y) { y = ConstantOfShape(size) }"))
    with pytest.raises(sardonyx.SardonyxError, match="has no bound"):
        forecast(unbounded)


def test_the_costlier_branch_counts():
    cost = forecast(session(parse(BRANCHES)), {"n": 10, "m": 1000})
    assert ("q", 4000) in [(x.name, x.bytes) for x in cost.tensors]


def test_the_command(layers):
    report = json.loads(command("cost", layers, "-d", "rows=100", "--json").stdout)
    assert report["peak_bytes"] == forecast(session(layers), {"rows": 100}).peak_bytes
    rows = fit(session(layers), 2**31).dims["rows"]
    assert command("cost", layers, "--fit", "2GiB").stdout.startswith(f"rows={rows} is the largest")
    assert "no size is given for `rows`" in command("cost", layers, status=1).stderr
    assert "`rows`" in command("cost", layers, "-d", "row=1", status=1).stderr
    command("cost", layers, "--fit", "2 furlongs", status=2)
