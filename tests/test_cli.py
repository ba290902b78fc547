"""The `run` and `bench` commands."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_same, make_model, normal, one_node, session

import sardonyx

DIGITS = Path(__file__).parent.parent / "examples" / "digits"


def command(*arguments, status=0):
    result = subprocess.run(
        [sys.executable, "-m", "sardonyx", *map(str, arguments)], capture_output=True, text=True, check=False
    )
    assert result.returncode == status, result.stderr
    return result


def saved_model(folder, *inputs, op_type="Identity"):
    onnx.save(one_node(op_type, *inputs)[0], folder / "model.onnx")
    return folder / "model.onnx"


def test_the_example_recognises_its_digit():
    lines = command("run", DIGITS / "digits.onnx", "-i", DIGITS / "seven.npy").stdout.splitlines()
    assert lines[0] == "probabilities: float32[1, 10]"
    assert lines[2].endswith("at [0, 7]")


def test_a_run_keeps_to_its_limits(tmp_path):
    model = saved_model(tmp_path, np.float32(1), np.array([1]), op_type="Expand")
    run = ["run", model, "-i", "x0=1", "-i", "x1=[1000000]"]
    assert "float32[1000000]" in command(*run, "--memory-limit", 4, "--timeout", 600).stdout
    assert "memory limit" in command(*run, "--memory-limit", 3, status=1).stderr
    assert "deadline" in command(*run, "--timeout", 0, status=1).stderr
    assert "not a number of seconds" in command(*run, "--timeout", "nan", status=2).stderr


def test_outputs_are_written_under_their_names(tmp_path):
    feed = {"image": normal(5, 1, 8, 8)}
    np.savez_compressed(tmp_path / "in.npz", **feed)
    result = command("run", DIGITS / "digits.onnx", "-i", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert (result.stdout, result.stderr) == ("", "")
    want = session(DIGITS / "digits.onnx", engine=onnxruntime).run(None, feed)
    assert_same([np.load(tmp_path / "out.npz")["probabilities"]], want)


@pytest.mark.parametrize(
    "x",
    [np.asfortranarray(normal(2, 3, 4)), normal(2, 3).astype(">f8"), normal(0, 2), np.array(7, np.uint8),
     np.array([True, False]), np.array([["é", ""], ["two", "3"]]), np.array([1 + 2j], ">c8"), normal(3, dtype=np.float16)],
    ids=lambda x: f"{x.dtype}{x.shape}",
)  # fmt: skip
def test_an_array_comes_back_as_it_was_saved(tmp_path, x):
    native = x.astype(object if x.dtype.kind == "U" else x.dtype.newbyteorder("="))
    np.save(tmp_path / "x.npy", x)
    command("run", saved_model(tmp_path, native), "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npz")
    assert_same(np.load(tmp_path / "y.npz")["y0"], native, rtol=0, atol=0)


def test_inputs_come_from_several_formats(tmp_path):
    one = np.ones(2, np.float32)
    (tmp_path / "a.pb").write_bytes(onnx.numpy_helper.from_array(one, "x0").SerializeToString())
    header = json.dumps({"x1": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}).encode()
    (tmp_path / "b.safetensors").write_bytes(
        len(header).to_bytes(8, "little") + header + (10 * one).tobytes()
    )
    (tmp_path / "c.json").write_text('\ufeff{"x2": [100, 200.5]}\r\n', encoding="utf-8")
    np.save(tmp_path / "d.npy", np.array([1000.0, 2000.0]))
    sources = [
        tmp_path / "a.pb",
        tmp_path / "b.safetensors",
        tmp_path / "c.json",
        f"x3={tmp_path / 'd.npy'}",
        "x4=[0.25, 0]",
    ]
    model = saved_model(tmp_path, *[one] * 5, op_type="Sum")
    result = command("run", model, "--json", *(part for source in sources for part in ("-i", source)))
    assert json.loads(result.stdout) == {
        "outputs": [{"name": "y0", "dtype": "float32", "shape": [2], "data": [1111.25, 2211.5]}]
    }
    assert result.stderr == "note: converted input `x3` from float64 to float32\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "error: input `x0` is missing"),
        (["-i", "absent.npy"], "error: absent.npy: no such file"),
        (["-i", "X0=[1,2]"], "error: the model has no input `X0`\n  note: did you mean `x0`?"),
        (["-i", "x0=[1,2,3]"], "error: input `x0`: expected size 2 on axis 0, found 3"),
        (["-i", "x0=[1,300]"], "error: input `x0` is uint8, which cannot hold all of the int64 values given"),
        (
            ["-i", "x0=[1,2.5]"],
            "error: input `x0` is uint8, which cannot hold all of the float64 values given",
        ),
        (["-i", "x0=[[1],[2,3]]"], "error: `x0=[[1],[2,3]]`: the lists on axis 1 differ in length"),
    ],
)
def test_a_bad_input_gets_one_error(tmp_path, arguments, message):
    result = command("run", saved_model(tmp_path, np.zeros(2, np.uint8)), *arguments, status=1)
    assert result.stdout == ""
    assert result.stderr.startswith(message)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_number_that_json_lacks_is_explained(tmp_path, value):
    (tmp_path / "x.json").write_text(json.dumps([1, value], indent=1))
    result = command("run", saved_model(tmp_path, normal(2)), "-i", tmp_path / "x.json", status=1)
    assert "line 3" in result.stderr and "JSON has no NaN or infinity" in result.stderr


def test_the_help_of_every_command_has_an_example():
    names = re.findall(r"^  ([a-z]+)  ", command("--help").stdout, re.MULTILINE)
    assert {"run", "cpu", "completions"} <= set(names)
    for name in set(names) - {"help"}:
        assert re.search(f"Examples?:\n  sardonyx {name}", command(name, "--help").stdout)


def test_an_array_that_is_cut_short_is_named(tmp_path):
    (tmp_path / "x.npy").write_bytes((DIGITS / "seven.npy").read_bytes()[:-1])
    result = command("run", DIGITS / "digits.onnx", "-i", tmp_path / "x.npy", status=1)
    assert result.stderr.endswith("x.npy: the array of shape [1, 1, 8, 8] is cut short\n")


def test_bench_makes_up_inputs_from_dimensions():
    figures = json.loads(
        command(
            "bench", DIGITS / "digits.onnx", "-d", "batch=3", "--runs", 7, "--threads", 1, "--json"
        ).stdout
    )
    assert figures["inputs"] == [{"name": "image", "dtype": "float32", "shape": [3, 1, 8, 8]}]
    assert (figures["runs"], figures["threads"]) == (7, 1)
    assert list(figures["latency_ms"]) == ["min", "p50", "p90", "p99", "max"]
    assert list(figures["latency_ms"].values()) == sorted(figures["latency_ms"].values())
    assert {"load_ms", "first_run_ms", "peak_memory_bytes"} < set(figures)


def test_bench_says_which_dimensions_it_guessed_or_lacks():
    result = command("bench", DIGITS / "digits.onnx", "--runs", 1)
    assert result.stderr == "note: taking batch to be 1; set it with -d batch=SIZE\n"
    assert [line[:13].strip() for line in result.stdout.splitlines()] == [
        "input",
        "threads",
        "load",
        "first run",
        "latency",
        "peak memory",
    ]
    assert (
        "did you mean `batch`?" in command("bench", DIGITS / "digits.onnx", "-d", "bacth=3", status=1).stderr
    )
    assert "expected NAME=SIZE" in command("bench", DIGITS / "digits.onnx", "-d", "3", status=2).stderr


DISRUPTIVE = "a\x1b[2J\nerror: forged\u202e\x9b"


def assert_harmless(text):
    assert not set(text) & set("\x1b\u202e\x9b") and "\nerror: forged" not in text


@pytest.mark.parametrize("is_valid", [True, False])
def test_names_cannot_drive_the_terminal(is_valid, tmp_path):
    x, y, weight = (f"{DISRUPTIVE}{role}" for role in "xyw")
    node = onnx.helper.make_node("Add" if is_valid else DISRUPTIVE, [x, weight], [y], name=DISRUPTIVE)
    model = make_model([node], {x: normal(2, 3)}, [y], {weight: normal(3)})
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = DISRUPTIVE
    model.producer_name = model.graph.name = DISRUPTIVE
    onnx.helper.set_model_props(model, {DISRUPTIVE: DISRUPTIVE})
    onnx.save(model, path := tmp_path / "model.onnx")
    tools = ["inspect", "inspect --graph", "inspect --json", "check", "check --json", "shapes", "cost", "run"]
    for tool in tools:
        result = subprocess.run(
            [sys.executable, "-m", "sardonyx", *tool.split(), path],
            capture_output=True,
            text=True,
            check=False,
        )
        assert "forged" in result.stdout + result.stderr, tool
        assert_harmless(result.stdout + result.stderr)


def test_names_are_escaped_in_exceptions_and_warnings(capfd):
    model = make_model([onnx.helper.make_node("Neg", [DISRUPTIVE], ["y"])], {DISRUPTIVE: normal(2, 2)}, ["y"])
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = DISRUPTIVE
    session(model).run(None, {DISRUPTIVE: normal(2, 3)})
    messages = [capfd.readouterr().err]
    for feed in [{}, {DISRUPTIVE: normal(2)}, {DISRUPTIVE: object()}]:
        with pytest.raises((ValueError, sardonyx.SardonyxError)) as raised:
            session(model).run(None, feed)
        messages.append(str(raised.value))
    for message in messages:
        assert "forged" in message
        assert_harmless(message)
