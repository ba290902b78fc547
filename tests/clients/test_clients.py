"""Real client libraries, unchanged, give the same results under the alias as on ONNX Runtime."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub.constants import HF_HUB_CACHE
from support import assert_same

FOLDER = Path(__file__).parent
EXAMPLES = FOLDER.parent.parent / "examples"

# What needs no download gets a network with nothing but loopback.
LOOPBACK_ONLY = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]

# Runs a program under the alias, and then makes sure that the real library was never loaded.
ALIASED = """
import sys
from sardonyx import alias
alias.main()
assert sys.modules["onnxruntime"].InferenceSession.__module__ == "sardonyx.session"
assert "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()
"""


@pytest.mark.parametrize(
    ("client", "tolerance", "network"),
    [
        ("fastembed", 1e-5, []),
        ("piper", 2e-3, []),
        ("rapidocr", 1e-4, LOOPBACK_ONLY),
        ("silero_vad", 1e-4, LOOPBACK_ONLY),
    ],
    ids=["fastembed", "piper", "rapidocr", "silero_vad"],
)
def test_a_client_gives_the_same_results(client, tolerance, network, tmp_path):
    program, python = FOLDER / "programs" / f"with_{client}.py", [*network, sys.executable]
    subprocess.check_call([*python, program, tmp_path / "theirs.npz"])
    subprocess.check_call([*python, "-c", ALIASED, program, tmp_path / "ours.npz"])
    ours, theirs = (list(np.load(tmp_path / name).values()) for name in ("ours.npz", "theirs.npz"))
    assert all(result.size for result in theirs)
    assert_same(ours, theirs, rtol=0, atol=tolerance)


def test_two_ray_workers_match_one_process(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "ray")
    from embed import Embedder

    texts = [f"Sentence {index} is about {'stones and ' * (index % 7)}cats." for index in range(200)]
    pq.write_table(pa.table({"text": texts}), tmp_path / "in.parquet")
    arguments = [tmp_path / "in.parquet", tmp_path / "out", "--workers", "2", "--local"]
    want = Embedder(threads=1)({"text": np.array(texts)})["embedding"]
    # Even with reporting off, Ray asks each cloud's metadata service where it is, unless this file says so.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    environment = os.environ | {"HOME": str(tmp_path), "HF_HUB_CACHE": HF_HUB_CACHE, "HF_HUB_OFFLINE": "1"}
    program = [sys.executable, EXAMPLES / "ray" / "embed.py", *arguments]
    subprocess.check_call([*LOOPBACK_ONLY, *program], env=environment, timeout=400)
    rows = {row["text"]: row["embedding"] for row in pq.read_table(tmp_path / "out").to_pylist()}
    assert_same(np.float32([rows[text] for text in texts]), want, rtol=0, atol=1e-5)
