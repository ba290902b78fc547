"""Profiles: their figures, and their forms as text, JSON, trace and page."""

import html
import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import make_model, normal, one_node, session
from test_cli import DIGITS, command

from sardonyx.profiling import profile

ODD_NAME = "</script><b>/*DATA*/\x1b[2J\nx"


@pytest.fixture(scope="module")
def layers():
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["wide"], name="widen"),
        helper.make_node("Softmax", ["wide"], ["y"], name=ODD_NAME),
    ]
    feed = {"x": normal(256, 128)}
    return profile(session(make_model(nodes, feed, ["y"], {"w": normal(128, 512)}), threads=2), feed)


def kinds(report):
    return [verdict["kind"] for verdict in report.verdicts]


def test_nodes_have_their_names_shapes_and_work(layers):
    product, softmax = layers.nodes
    assert (product["name"], softmax["name"]) == ("widen", ODD_NAME)
    assert [tensor["shape"] for tensor in product["inputs"]] == [[256, 128], [128, 512]]
    assert product["kernel"].startswith("f32_gemm")
    assert product["operations"] == 2 * 256 * 128 * 512
    assert product["bytes"] == 4 * (256 * 128 + 128 * 512 + 256 * 512)
    wide = 4 * 256 * 512
    memory = {"peak_working_bytes": wide, "output_bytes": wide, "weight_bytes": 4 * 128 * 512}
    assert layers.to_dict()["memory"] == memory
    assert {region.node for region in layers.regions} == {0, 1}


def test_weights_count_at_their_packed_size():
    exact_in_16_bits = normal(128, 512).astype(np.float16).astype(np.float32)
    model, feed = one_node("MatMul", normal(1, 128), exact_in_16_bits, constant=[1])
    [node] = profile(session(model), feed).nodes
    assert (node["weight_bytes"], node["bytes"]) == (2 * 128 * 512, 2 * 128 * 512 + 4 * (128 + 512))


def test_a_loop_is_charged_only_for_its_own_time():
    def scalar(name, dtype):
        return helper.make_tensor_value_info(name, dtype, [])

    inputs = [scalar("i", TensorProto.INT64), scalar("go", TensorProto.BOOL), scalar("a", TensorProto.FLOAT)]
    inner = helper.make_node("Sin", ["a"], ["b"], name="inner")
    body = helper.make_graph([inner], "body", inputs, [inputs[1], scalar("b", TensorProto.FLOAT)])
    model, feed = one_node("Loop", np.int64(50), None, np.float32(1), body=body)
    report = profile(session(model), feed)
    loop, sine = report.nodes
    assert (loop["calls"], sine["calls"], sine["parent"], sine["name"]) == (1, 50, 0, "inner")
    assert loop["time_ns"] + sine["time_ns"] == report.to_dict()["calls"][-1]["wall_time_ns"]
    assert report.dropped_events == 0 and "dropped_events" not in kinds(report)

    cut = profile(session(model), feed, capacity=10)
    assert cut.nodes[1]["calls"] == 50 and cut.dropped_events >= 41 and "dropped_events" in kinds(cut)


@pytest.mark.parametrize("outputs", [["y"], ["y", "weights"]])
def test_a_declined_fusion_is_explained(outputs):
    nodes = [
        helper.make_node("MatMul", ["q", "k"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["weights"], name="attend"),
        helper.make_node("MatMul", ["weights", "v"], ["y"]),
    ]
    feed = {"q": normal(1, 2, 8, 4), "k": normal(1, 2, 4, 8), "v": normal(1, 2, 8, 4)}
    report = profile(session(make_model(nodes, feed, outputs)), feed)
    assert ("declined_fusion" in kinds(report)) == ("weights" in outputs)


def test_names_stay_text_in_the_terminal(layers):
    assert r"\u{1b}[2J\nx" in str(layers) and "\x1b" not in str(layers)
    assert "256x128, 128x512 -> 256x512" in str(layers)


def test_the_slices_of_a_trace_nest_on_each_thread(layers):
    slices = [event for event in json.loads(layers.to_trace())["traceEvents"] if event["ph"] == "X"]
    assert [event["name"] for event in slices if event["cat"] == "node"] == ["widen", ODD_NAME]
    for a in slices:
        for b in slices:
            if a["tid"] == b["tid"] and a["ts"] < b["ts"] < a["ts"] + a["dur"] - 1e-6:
                assert b["ts"] + b["dur"] <= a["ts"] + a["dur"] + 1e-6


def test_the_command_writes_every_form(tmp_path):
    files = ["--trace", tmp_path / "trace.json", "--html", tmp_path / "page.html"]
    data = json.loads(command("profile", DIGITS / "digits.onnx", "--json", *files).stdout)
    assert {"nodes", "kernels", "regions", "dropped_events", "verdicts"} <= data.keys()
    assert sum(own["time_ns"] for own in data["kernels"]) == sum(own["time_ns"] for own in data["nodes"])
    assert json.loads(files[1].read_text())["traceEvents"]
    assert data["nodes"][0]["kernel"] in files[3].read_text("utf-8")
    assert "GFLOP/s" in command("profile", DIGITS / "digits.onnx", "--top", 2).stdout


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_draws_sorts_and_keeps_names_as_text(layers, tmp_path):
    visit = """<script>
      const names = () => [...document.querySelectorAll("#nodes td.name")].map(cell => cell.textContent);
      const sorted = () => (document.querySelector("#nodes th button").click(), names());
      const count = selector => document.querySelectorAll(selector).length;
      const drawn = ["#timeline rect", "#memory", "#roofline circle", "b"].map(count);
      document.title = encodeURIComponent(JSON.stringify([sorted(), sorted(), drawn]));
    </script>"""
    (tmp_path / "page.html").write_text(layers.to_html() + visit, "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    places = [f"--user-data-dir={tmp_path / 'browser'}", (tmp_path / "page.html").as_uri()]
    page = subprocess.run(["chromium", *flags.split(), *places], capture_output=True, check=True, timeout=120)
    ascending, descending, drawn = json.loads(unquote(re.search(rb"<title>(.*?)</title>", page.stdout)[1]))
    assert ascending == descending[::-1] == [ODD_NAME, "widen"]
    assert drawn[0] >= 2 and drawn[1:] == [1, 2, 0]


def test_a_notebook_gets_the_page_in_a_frame(layers):
    assert html.unescape(re.search('srcdoc="([^"]*)"', layers._repr_html_())[1]) == layers.to_html()


def test_fused_convolutions_are_shown_in_the_users_terms():
    nodes = [
        helper.make_node("Conv", ["x", "wide"], ["a"], group=32, pads=[1] * 4),
        helper.make_node("Conv", ["a", "narrow"], ["y"]),
    ]
    x = normal(1, 32, 40, 50)
    model = make_model(nodes, {"x": x}, ["y"], {"wide": normal(32, 1, 3, 3), "narrow": normal(16, 32, 1, 1)})
    report = profile(session(model), {"x": x})
    [fused] = [node for node in report.nodes if node["operator"] == "Separable"]
    assert (fused["outputs"][0]["shape"], fused["outputs"][0]["model_shape"]) == (
        [1, 40, 50, 16],
        [1, 16, 40, 50],
    )
    assert "Separable: a depthwise convolution" in str(report)
    assert "1x32x40x50, 16x32x1x1 -> 1x16x40x50" in str(report)
