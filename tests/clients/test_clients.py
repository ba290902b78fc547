"""Real client libraries, unchanged, give the same results on Sardonyx as on ONNX Runtime."""

import json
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

# `scripts/test-clients` sets these: the Python that has transformers-requirements.txt, and the C library.
WITH_TRANSFORMERS = [os.environ.get("PYTHON", sys.executable)]
LIBRARY = os.environ.get("SARDONYX_LIBRARY", "")

# What needs no download gets a network with nothing but loopback.
LOOPBACK_ONLY = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]

# Runs a program under the alias, and then makes sure that the real library was never loaded.
ALIASED = """
import sys
from sardonyx import alias
alias.main()
import onnxruntime
assert onnxruntime.InferenceSession.__module__ == "sardonyx.session"
assert "/onnxruntime/capi/" not in open("/proc/self/maps").read()
"""


# The tolerance of each program, and the interpreter that runs it.
PROGRAMS = {
    "fastembed": (1e-5, [sys.executable]),
    "piper": (2e-3, [sys.executable]),
    "rapidocr": (1e-4, [*LOOPBACK_ONLY, sys.executable]),
    "silero_vad": (1e-4, [*LOOPBACK_ONLY, sys.executable]),
    "extensions": (0, WITH_TRANSFORMERS),
    "genai": (0, WITH_TRANSFORMERS),
    "kokoro": (0.3, WITH_TRANSFORMERS),
    "optimum_causal": (0, WITH_TRANSFORMERS),
    "optimum_features": (1e-4, WITH_TRANSFORMERS),
    "optimum_seq2seq": (0, WITH_TRANSFORMERS),
    "optimum_whisper": (0, WITH_TRANSFORMERS),
    "sentence_transformers": (1e-5, WITH_TRANSFORMERS),
    "torch_onnx": (1e-5, WITH_TRANSFORMERS),
    "transformers_runner": (0, WITH_TRANSFORMERS),
}


@pytest.mark.parametrize("client", PROGRAMS)
def test_a_client_gives_the_same_results(client, tmp_path):
    program, (tolerance, python) = FOLDER / "programs" / f"with_{client}.py", PROGRAMS[client]
    subprocess.check_call([*python, program, tmp_path / "theirs.npz"])
    subprocess.check_call([*python, "-c", ALIASED, program, tmp_path / "ours.npz"])
    ours, theirs = (list(np.load(tmp_path / name).values()) for name in ("ours.npz", "theirs.npz"))
    assert all(result.size for result in theirs)
    assert_same(ours, theirs, rtol=0, atol=tolerance)


@pytest.mark.parametrize("client", ["cpp", "genai", "node", "ort", "sherpa"])
def test_a_client_of_the_c_api_gives_the_same_results(client):
    assert Path(LIBRARY).is_file()
    theirs, ours = (
        json.loads(subprocess.check_output([FOLDER / "c_api" / "run", client, *own]))
        for own in ([], [LIBRARY])
    )
    # The one file that was replaced is the only library that either run loaded.
    assert (ours["result"], ours["loaded"], len(ours["loaded"])) == (theirs["result"], theirs["loaded"], 1)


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
