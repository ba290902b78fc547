"""The cache of packed weights across processes, and that neither it nor the thread count changes a bit."""

import itertools
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from real_models import fetch
from support import make_model, ml, normal, one_node, session
from test_cli import command
from test_minilm import tokens

import sardonyx


def codes(*shape, dtype=np.int8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def product(op_type, x, *weights, **attributes):
    return one_node(op_type, x, *weights, constant=range(1, 1 + len(weights)), **attributes)


def separable():
    nodes = [
        helper.make_node("Conv", ["x", "a"], ["p"], group=32, pads=[1] * 4),
        helper.make_node("Conv", ["p", "b"], ["y"]),
    ]
    feed = {"x": normal(1, 32, 40, 40)}
    return make_model(nodes, feed, ["y"], {"a": normal(32, 1, 3, 3), "b": normal(48, 32, 1, 1)}), feed


def stumps(count):
    """So many trees of one branch that their attributes are long lists."""
    trees, x = np.arange(count), normal(300, 8)
    return ml(
        "TreeEnsembleRegressor",
        x,
        n_targets=1,
        nodes_treeids=trees.repeat(3).tolist(),
        nodes_nodeids=[0, 1, 2] * count,
        nodes_featureids=(trees % 8).repeat(3).tolist(),
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"] * count,
        nodes_values=normal(3 * count).tolist(),
        nodes_truenodeids=[1, 0, 0] * count,
        nodes_falsenodeids=[2, 0, 0] * count,
        target_treeids=trees.repeat(2).tolist(),
        target_nodeids=[1, 2] * count,
        target_ids=[0, 0] * count,
        target_weights=normal(2 * count).tolist(),
    )


IMAGE, BYTES = normal(1, 64, 24, 24), codes(1, 64, 24, 24, dtype=np.uint8)
FORMS = {
    "panels": lambda: product("MatMul", normal(40, 300), normal(300, 700)),
    "half panels": lambda: product("MatMul", normal(1, 700), codes(700, 700).astype(np.float32)),
    "doubles": lambda: product("MatMul", normal(40, 90, dtype=float), normal(90, 70, dtype=float)),
    "integers": lambda: product("MatMulInteger", codes(40, 300, dtype=np.uint8), codes(300, 200)),
    "blocks": lambda: product(
        "MatMulNBits",
        normal(2, 256),
        codes(600, 8, 16, dtype=np.uint8),
        normal(600 * 8),
        domain="com.microsoft",
        K=256,
        N=600,
        bits=4,
        block_size=32,
    ),
    "convolution": lambda: product("Conv", IMAGE, normal(48, 64, 3, 3), strides=[2, 2]),
    "winograd": lambda: product("Conv", IMAGE, normal(64, 64, 3, 3)),
    "winograd in a line": lambda: product("Conv", normal(1, 64, 900), normal(64, 64, 7)),
    "transposed": lambda: product("ConvTranspose", IMAGE, normal(64, 24, 4, 4), strides=[2, 2]),
    "depthwise": lambda: product("Conv", IMAGE, normal(64, 1, 5, 5), group=64),
    "separable": separable,
    "integer 1x1": lambda: product("ConvInteger", BYTES, codes(40, 64, 1, 1)),
    "integer 3x3": lambda: product("ConvInteger", BYTES, codes(64, 64, 3, 3)),
    "integer depthwise": lambda: product("ConvInteger", BYTES, codes(64, 1, 3, 3), group=64),
    "recurrent": lambda: product(
        "GRU", normal(5, 9, 32), normal(1, 192, 32), normal(1, 192, 64), hidden_size=64
    ),
    "trees": lambda: stumps(4200),
    "support vectors": lambda: ml(
        "SVMRegressor",
        normal(200, 20),
        kernel_type="RBF",
        kernel_params=[0.1, 0.0, 3.0],
        n_supports=100,
        support_vectors=normal(2000).tolist(),
        coefficients=normal(100).tolist(),
        rho=[0.5],
    ),
}


def bits(outputs):
    return [output.tobytes() for output in outputs]


def entries(folder):
    """Each entry, with what would change if it were written again."""
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob("*/*.packed")}


def assert_repeatable(model, feed, folder, monkeypatch):
    monkeypatch.delenv("SARDONYX_CACHE", raising=False)
    want = bits(session(model, threads=1).run(None, feed))
    for threads in [2, 16, 64]:
        assert bits(session(model, threads=threads).run(None, feed)) == want, threads
    monkeypatch.setenv("SARDONYX_CACHE", str(folder))
    assert bits(session(model, threads=2).run(None, feed)) == want
    filled = entries(folder)
    for threads in [1, 2, 16, 64]:
        assert bits(session(model, threads=threads).run(None, feed)) == want, threads
    assert filled and entries(folder) == filled


@pytest.mark.parametrize("form", FORMS)
def test_outputs_are_the_same_on_any_threads_with_the_cache_and_without(form, tmp_path, monkeypatch):
    assert_repeatable(*FORMS[form](), tmp_path, monkeypatch)


def test_minilm_is_the_same_on_any_threads_with_the_cache_and_without(tmp_path, monkeypatch):
    assert_repeatable(fetch("minilm"), tokens(2, 19), tmp_path, monkeypatch)


def test_another_process_maps_every_form_that_the_command_has_filled_in(tmp_path, monkeypatch):
    models, cache = [tmp_path / f"{form}.onnx" for form in FORMS], tmp_path / "cache"
    for path, make in zip(models, FORMS.values(), strict=True):
        onnx.save(make()[0], path)
    filled = json.loads(command("cache", "fill", *models, "--dir", cache, "--json").stdout)
    assert [model["name"] for model in filled["models"]] == list(map(str, models))
    monkeypatch.setenv("SARDONYX_CACHE", str(cache))
    before, sessions = entries(cache), [session(path) for path in models]
    assert entries(cache) == before
    if sys.platform == "linux":
        mapped = Path("/proc/self/maps").read_text()
        # A forest is read into tables of its own.
        assert sum(str(path) in mapped for path in before) == len(before) - 1
    assert command("cache").stdout.count(".onnx") == len(sessions)
    assert json.loads(command("cache", "clear", "--json").stdout)["freed_bytes"] >= filled["bytes"]
    assert list(cache.iterdir()) == []


def test_the_command_names_what_is_wrong(tmp_path, monkeypatch):
    monkeypatch.delenv("SARDONYX_CACHE", raising=False)
    assert "set SARDONYX_CACHE" in command("cache", status=1).stderr
    onnx.save(FORMS["panels"]()[0], model := tmp_path / "model.onnx")
    for limit, message in [("1M0", "not a size"), ("100K", "does not fit")]:
        monkeypatch.setenv("SARDONYX_CACHE_LIMIT", limit)
        assert message in command("cache", "fill", model, "--dir", tmp_path / "cache", status=1).stderr


class Worker:
    """Processes that each load and run a model of many layers through one cache."""

    def __init__(self, folder):
        names = ["x", *(f"y{layer}" for layer in range(24))]
        nodes = [helper.make_node("MatMul", [x, f"w{y}"], [y]) for x, y in itertools.pairwise(names)]
        weights = {f"w{y}": normal(256, 256, seed=seed) / 16 for seed, y in enumerate(names[1:])}
        self.folder, self.cache, feed = folder, folder / "cache", {"x": normal(2, 256)}
        onnx.save(model := make_model(nodes, feed, names[-1:], weights), folder / "model.onnx")
        np.savez(folder / "in.npz", **feed)
        self.want = bits(session(model).run(None, feed))

    def start(self, name, **options):
        arguments = [
            sys.executable,
            "-m",
            "sardonyx",
            "run",
            "model.onnx",
            "-i",
            "in.npz",
            "-o",
            f"{name}.npz",
        ]
        environment = os.environ | {"SARDONYX_CACHE": str(self.cache)}
        return name, subprocess.Popen(
            arguments, cwd=self.folder, env=environment, stderr=subprocess.PIPE, text=True, **options
        )

    def finish(self, name, process):
        """Checks the answer, and gives the warnings."""
        messages = process.communicate()[1]
        assert process.returncode == 0, messages
        assert bits(np.load(self.folder / f"{name}.npz").values()) == self.want
        return messages


def test_racing_writers_leave_one_whole_copy(tmp_path):
    worker = Worker(tmp_path)
    assert [worker.finish(*started) for started in [worker.start(index) for index in range(4)]] == [""] * 4
    assert len(entries(worker.cache)) == 24 and not list(worker.cache.rglob(".unfinished-*"))


def test_the_next_start_completes_what_a_killed_one_began(tmp_path):
    worker = Worker(tmp_path)
    with worker.start("killed")[1] as victim:
        while victim.poll() is None and not entries(worker.cache):
            time.sleep(0.001)
        victim.kill()
    assert worker.finish(*worker.start("next")) == "" and len(entries(worker.cache)) == 24


def test_a_disk_without_room_gives_one_warning(tmp_path):
    worker = Worker(tmp_path)
    limited = worker.start(
        "full", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16,) * 2)
    )
    assert worker.finish(*limited).count("cannot write to the cache") == 1
    assert not entries(worker.cache) and not list(worker.cache.rglob(".unfinished-*"))


def test_a_pipe_in_place_of_an_entry_is_not_opened(tmp_path):
    worker = Worker(tmp_path)
    worker.finish(*worker.start("first"))
    (entry := min(entries(worker.cache))).unlink()
    os.mkfifo(entry)
    worker.finish(*worker.start("second"))


def test_the_option_fills_the_cache_from_a_path_and_from_bytes(tmp_path):
    model, feed = separable()
    onnx.save(model, tmp_path / "model.onnx")
    options = sardonyx.SessionOptions()
    options.cache = tmp_path / "cache"
    sources, entries = [tmp_path / "model.onnx", model.SerializeToString()], []
    for source in sources:
        [result] = sardonyx.InferenceSession(source, options).run(None, feed)
        np.testing.assert_array_equal(result, session(model).run(None, feed)[0])
        entries.append(sorted(options.cache.glob("*/*.packed")))
    assert entries[0] and entries[0] == entries[1]
