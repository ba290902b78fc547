"""Measuring and forecasting many threads and many callers."""

import json

import onnx
import pytest
from onnx import helper
from support import make_model, normal
from test_cli import DIGITS, command


def test_bench_gives_a_curve_over_thread_counts():
    arguments = ["bench", DIGITS / "digits.onnx", "--threads", "1,2,5", "--runs", 6]
    figures = json.loads(command(*arguments, "--json").stdout)
    assert [(point["threads"], point["runs"]) for point in figures["curve"]] == [(1, 6), (2, 6), (5, 6)]
    medians = [point["latency_ms"]["p50"] for point in figures["curve"]]
    assert [point["speedup"] for point in figures["curve"]] == pytest.approx(
        [medians[0] / x for x in medians]
    )
    assert (figures["threads"], figures["latency_ms"]["p50"]) == (1, medians[0])
    assert [line.split()[0] for line in command(*arguments).stdout.splitlines()[-4:]] == ["threads", *"125"]
    command("bench", DIGITS / "digits.onnx", "--threads", "1,0", status=2)


def test_bench_shares_the_runs_among_concurrent_callers():
    arguments = ["bench", DIGITS / "digits.onnx", "--concurrency", 3, "--runs", 20]
    figures = json.loads(command(*arguments, "--json").stdout)
    assert (figures["concurrency"], figures["runs"]) == (3, 20)
    assert 0 < figures["runs_per_second"] <= 3 * 1000 / figures["latency_ms"]["min"]
    assert "throughput" in command(*arguments).stdout


def test_a_forecast_names_what_stays_serial(tmp_path):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["p"]), helper.make_node("Det", ["p"], ["y"], name="one")]
    onnx.save(make_model(nodes, {"x": normal(96, 4096)}, ["y"], {"w": normal(4096, 96)}), tmp_path / "m.onnx")
    arguments = ["profile", tmp_path / "m.onnx", "--runs", 1, "--forecast-threads"]

    def forecast(*more):
        found = json.loads(command(*arguments, *more, "--json").stdout)["forecast"]
        return found, {operator["name"]: operator for operator in found["operators"]}

    many, operators = forecast(16, "--forecast-bandwidth", 100)
    assert (many["threads"], many["memory_gbps"], many["memory_gbps_source"]) == (16, 100, "given")
    assert 1 < many["speedup"] <= many["speedup_without_memory"] < 16
    assert operators["MatMul"]["parallel_ns"] > 0 == operators["Det"]["parallel_ns"]
    assert operators["Det"]["serial_ns"] > 0 and operators["Det"]["worst_node"] == "one"
    assert forecast(1, "--forecast-bandwidth", 100)[0]["speedup"] == pytest.approx(1, abs=0.01)
    assert "forecast for 999 threads" in command(*arguments, 999).stdout
