"""Quantising beside ONNX Runtime's quantisers: `quantize.py recipes [MODEL...]`, `budget` or `opsets`.

`recipes` gives the error and size of the fixed recipes, `budget` the result and the duration of a search on MiniLM, and
`opsets` converts each model of the zoo to opset 21. Errors are measured by NumPy on ONNX Runtime, on inputs that no
quantiser has seen. The exit status is 1 if a target is missed. It needs the zoo (`zoo.py`).
"""

import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import samples
from onnxruntime import quantization
from samples import Feed

import sardonyx

ZOO = Path(os.environ.get("ZOO_DIR", Path.home() / ".cache" / "onnx-zoo"))
RECIPES = {"minilm": ["int8"], "resnet50": ["int8"], "whisper_encoder": ["int8"], "smollm2": ["int8", "int4"]}


def outputs(model: Path, feeds: list[Feed], engine: Any = onnxruntime) -> np.ndarray:
    """The first output of each run, without padding."""
    options = engine.SessionOptions()
    # Without this, the products of ONNX Runtime's own 8-bit models saturate on x86 processors that lack VNNI.
    if engine is onnxruntime and model.stem == "theirs":
        options.add_session_config_entry("session.x64quantprecision", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = engine.InferenceSession(str(model), options)
    results = [(session.run([session.get_outputs()[0].name], feed)[0], feed) for feed in feeds]
    return np.concatenate(
        [(y[x["attention_mask"] == 1] if "attention_mask" in x else y).ravel() for y, x in results]
    )


def error(got: np.ndarray, want: np.ndarray) -> float:
    return float(
        np.sqrt(np.square(got - want, dtype=np.float64).sum() / np.square(want, dtype=np.float64).sum())
    )


def size(model: Path) -> int:
    return sum(path.stat().st_size for path in model.parent.glob(f"{model.name}*"))


def theirs(name: str, recipe: str, source: Path, feeds: list[Feed], to: Path) -> str:
    """Quantises as ONNX Runtime's manual advises for the kind of model, with a scale for each channel."""
    if recipe == "int4":
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        logging.disable(logging.WARNING)
        quantiser = MatMulNBitsQuantizer(
            onnx.load(source), block_size=32, is_symmetric=False, accuracy_level=4
        )
        quantiser.process()
        onnx.save(quantiser.model.model, to)
        return "MatMulNBits"
    if name == "resnet50":
        pending = iter(feeds)
        reader = SimpleNamespace(get_next=lambda: next(pending, None))
        quantization.quantize_static(
            source, to, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
        )
        return "static"
    # Unsigned weights cannot saturate.
    model = onnx.load(source)
    del model.graph.value_info[:]
    quantization.quantize_dynamic(model, to, per_channel=True, weight_type=quantization.QuantType.QUInt8,
                                  extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})  # fmt: skip
    return "dynamic"


def recipes(folder: Path, names: list[str]) -> Iterator[bool]:
    print(
        "| model | recipe | error | with samples | size, MiB | ONNX Runtime's quantiser | error | size, MiB |"
    )
    for name in names or RECIPES:
        source, (seen, unseen) = ZOO / name / "model.onnx", getattr(samples, name)()
        want, ours, peer = outputs(source, unseen), folder / "ours.onnx", folder / "theirs.onnx"
        recipe: Any
        for recipe in RECIPES[name]:
            errors, sizes = [], []
            for feeds in ([], seen):
                sardonyx.save(sardonyx.quantize(source, feeds, to=recipe).model, ours)
                errors.append(error(outputs(ours, unseen), want))
                sizes.append(size(ours))
            method = theirs(name, recipe, source, seen, peer)
            their_error = error(outputs(peer, unseen), want)
            print(f"| {name} | {recipe} | {errors[0]:.3f} | {errors[1]:.3f} | {max(sizes) / 2**20:.1f} | {method} | "
                  f"{their_error:.3f} | {size(peer) / 2**20:.1f} |", flush=True)  # fmt: skip
            yield max(errors) < their_error and max(sizes) <= 1.05 * size(peer)


def budget(folder: Path, goals: list[Any]) -> Iterator[bool]:
    source, (seen, unseen), ours = ZOO / "minilm" / "model.onnx", samples.minilm(), folder / "ours.onnx"
    want = outputs(source, unseen)
    for goal in goals or ["speed", "size"]:
        start = time.perf_counter()
        result = sardonyx.quantize(source, seen, max_error=0.05, goal=goal, threads=2)
        seconds = time.perf_counter() - start
        sardonyx.save(result.model, ours)
        errors = [error(outputs(ours, unseen, engine), want) for engine in (sardonyx, onnxruntime)]
        times = [
            sardonyx.compare(source, ours, unseen, tolerance=np.inf, threads=2).seconds for _ in range(3)
        ]
        share, speed_up = size(ours) / size(source), np.divide(*np.min(times, axis=0))
        print(f"for {goal}: error {errors[0]:.4f} ({errors[1]:.4f} on ONNX Runtime), {share:.3f} of the size, "
              f"{speed_up:.2f}x as fast, found in {seconds:.0f} s", flush=True)  # fmt: skip
        yield max(errors) <= 0.05 and seconds < 120 and (share <= 0.35 if goal == "size" else speed_up >= 1)


def opsets(folder: Path, names: list[str]) -> Iterator[bool]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for source in [ZOO / name / "model.onnx" for name in names] or sorted(ZOO.glob("*/model.onnx")):
        sardonyx.save(sardonyx.convert(source, 21), converted := folder / "converted.onnx")
        onnx.checker.check_model(converted, full_check=True)
        feed = dict(np.load(min(source.parent.glob("*.npz"), key=lambda path: path.stat().st_size)))
        want, got = (
            onnxruntime.InferenceSession(str(x), options).run(None, feed) for x in (source, converted)
        )
        is_same = all(np.array_equal(a, b) for a, b in zip(want, got, strict=True))
        print(
            f"{source.parent.name}: valid, and its outputs {'are identical' if is_same else 'DIFFER'}",
            flush=True,
        )
        yield is_same


if __name__ == "__main__":
    checks: dict[str, Callable[[Path, list[str]], Iterator[bool]]] = {
        "recipes": recipes,
        "budget": budget,
        "opsets": opsets,
    }
    if len(sys.argv) < 2 or sys.argv[1] not in checks:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        results = list(checks[sys.argv[1]](Path(scratch), sys.argv[2:]))
    sys.exit(not all(results))
