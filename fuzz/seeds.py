"""Writes the inputs from which the fuzzers start into `fuzz/corpus`."""

import io
import json
import sys
from pathlib import Path

import numpy as np
from onnx import numpy_helper

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from mutations import all_examples, by_operator
from support import WAYS, restated

from sardonyx.models import to_text


def saved(save, *arrays):
    save(file := io.BytesIO(), *arrays)
    return file.getvalue()


def write(target, seeds):
    (folder := ROOT / "fuzz" / "corpus" / target).mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seed for seed in seeds if len(seed) < 4096):
        (folder / f"seed-{index}").write_bytes(seed)


examples = [example for group in by_operator(all_examples()) for example in group[:: len(group) // 6 + 1]]
models = [
    restated(model, feed, WAYS[index % 3])[0].SerializeToString()
    for index, (model, feed) in enumerate(examples)
]
write("model", models)
write("text", [to_text(model).encode() for model in models[::3]])

arrays = [np.ones((2, 3), dtype) for dtype in ["f4", ">i8", "f2", "?", "U2", "S2"]] + [np.eye(2, 3).T]
header = json.dumps({"x": {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]}}).encode()
by_parser = [
    models[::5],
    [
        b"(h + 1)//2*n % 4",
        b"min(a, b) - max(a*a, 3)",
        b"a if n == 0 else broadcast(a, b)",
        b"a <= 5 and not b > a or c != 1",
    ],
    [b"[[1, 2.5], [3, 4]]", b"true", b'["a"]'],
    [numpy_helper.from_array(array).SerializeToString() for array in arrays[::2]],
    [saved(save, array) for save in (np.save, np.savez, np.savez_compressed) for array in arrays],
    [len(header).to_bytes(8, "little") + header + bytes(8)],
    [b'{"x": [[1, 2], [3, 4]], "y": "text"}'],
]
write("parsers", [bytes([parser]) + seed for parser, seeds in enumerate(by_parser) for seed in seeds])
