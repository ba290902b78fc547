#!/usr/bin/env python3
"""Checks that many architectures load soon and answer rightly: `architectures.py [SOURCE/NAME[:VARIANT]...]`.

The default is the list in architectures.txt. SOURCE is `timm`, `detection` (torchvision's) or `text` (a model type of
transformers, made small). The variant `dynamo` uses PyTorch's newer exporter, and `coco` gives a detector 91 classes.

Each is exported once, with random weights and open sizes, into $ARCHITECTURES_DIR (default
~/.cache/onnx-architectures), and run at two sizes beside ONNX Runtime. What cannot be exported, or ONNX Runtime
cannot run, is left out. The exit status is 1 unless all others are right and load in at most 1.5 times ONNX Runtime's
processor time. That needs a release build.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import numpy as np
import race
import skeletons
import zoo

CACHE = Path(os.environ.get("ARCHITECTURES_DIR", Path.home() / ".cache" / "onnx-architectures"))
MOST_ERROR = 1e-3
MOST_LOAD_RATIO = 1.5
PATIENCE_SECONDS = 300
# The settings that make a text model small, under each name that its configuration may have for them.
SMALL = {
    "hidden_size d_model n_embd dim emb_dim embedding_size word_embed_proj_dim pooler_hidden_size": 64,
    "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers num_decoder_layers": 2,
    "num_attention_heads num_heads n_head n_heads encoder_attention_heads decoder_attention_heads": 4,
    "num_experts num_local_experts": 4,
    "intermediate_size d_ff d_inner hidden_dim ffn_dim encoder_ffn_dim decoder_ffn_dim": 128,
    "moe_intermediate_size": 128,
    "num_key_value_heads num_experts_per_tok": 2,
    "head_dim d_kv d_head rotary_dim attention_window sliding_window": 16,
    "vocab_size": 1000,
    "pad_token_id": 0,
}
Feed = dict[str, np.ndarray]
# A module, two feeds for it, and the open axes of each input.
Example = tuple[Any, list[Feed], dict[str, dict[int, str]]]
T = TypeVar("T")


def text_model(name: str, variant: str) -> Example:
    from transformers import AutoConfig, AutoModel

    defaults = AutoConfig.for_model(name).to_dict()
    sizes = {key: size for keys, size in SMALL.items() for key in keys.split() if key in defaults}
    config = AutoConfig.for_model(name, **sizes)
    feeds = [
        {"ids": zoo.rng.integers(5, 900, shape), "mask": np.ones(shape, np.int64)}
        for shape in ((2, 32), (3, 48))
    ]
    for feed in feeds:
        feed["mask"][1, -5:] = 0

    def call(model: Any, ids: Any, mask: Any) -> Any:
        decoded = {"decoder_input_ids": ids[:, :7]} if config.is_encoder_decoder else {}
        return model(input_ids=ids, attention_mask=mask, **decoded)[0]

    axes = {key: {0: "batch", 1: "seq"} for key in feeds[0]}
    return zoo.calling(AutoModel.from_config(config).float(), call), feeds, axes


def timm_model(name: str, variant: str) -> Example:
    model = import_module("timm").create_model(name, exportable=True, num_classes=10).eval()
    side, is_fixed = model.default_cfg["input_size"][1], model.default_cfg.get("fixed_input_size")
    feeds = [
        {"x": zoo.normal(2, 3, side, side)},
        {"x": zoo.normal(1, 3, side, side if is_fixed else side + 32)},
    ]
    return model, feeds, {"x": {0: "batch"} if is_fixed else {0: "batch", 2: "height", 3: "width"}}


def detection_model(name: str, variant: str) -> Example:
    """Random weights score low, so the thresholds are 0 to let some boxes through."""
    options: dict[str, float] = {"num_classes": 91 if variant == "coco" else 4}
    options |= {} if name.startswith("ssd") else {"min_size": 128, "max_size": 192}
    options |= (
        {"box_score_thresh": 0.0, "box_detections_per_img": 8} if "rcnn" in name else {"score_thresh": 0.0}
    )
    model = import_module("torchvision").models.get_model(
        name, weights=None, weights_backbone=None, **options
    )
    if variant == "coco":
        zoo.untrained(model.backbone)
    feeds = [{"x": zoo.rng.random((3, *shape), np.float32)} for shape in ((128, 160), (150, 131))]
    return (
        zoo.calling(model, lambda model, x: model([x])[0]["scores"]),
        feeds,
        {"x": {1: "height", 2: "width"}},
    )


SOURCES = {"text": text_model, "timm": timm_model, "detection": detection_model}


@dataclass(frozen=True)
class Architecture:
    source: str
    name: str
    variant: str

    @classmethod
    def parse(cls, label: str) -> "Architecture":
        source, _, rest = label.partition("/")
        name, _, variant = rest.partition(":")
        if source not in SOURCES or not name or variant not in ("", "dynamo", "coco"):
            raise argparse.ArgumentTypeError(f"`{label}` is not {'|'.join(SOURCES)}/NAME[:dynamo|:coco]")
        return cls(source, name, variant)

    def __str__(self) -> str:
        return f"{self.source}/{self.name}:{self.variant}".rstrip(":")

    @property
    def folder(self) -> Path:
        return CACHE / str(self).replace("/", "-").replace(":", "-")


def apart(work: Callable[[], T]) -> T:
    """Does `work` in a child process. An exception, a crash or a hang raises `ChildProcessError`."""

    def serve() -> None:
        try:
            theirs.send((work(), None))
        except Exception as error:  # noqa: BLE001 - exporters and engines raise anything
            theirs.send((None, f"{type(error).__name__}: {error}"))

    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=serve)
    child.start()
    theirs.close()
    try:
        result, fault = ours.recv() if ours.poll(PATIENCE_SECONDS) else (None, "no answer in time")
    except EOFError:
        result, fault = None, "the process crashed"
    finally:
        child.kill()
        child.join()
    if fault:
        raise ChildProcessError(" ".join(fault.split())[:160])
    return result


def export(architecture: Architecture) -> None:
    """The folder appears only once it is complete."""

    def write(folder: Path) -> None:
        warnings.simplefilter("ignore")
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        import_module("torch").manual_seed(0)
        module, feeds, axes = SOURCES[architecture.source](architecture.name, architecture.variant)
        zoo.export(
            module, feeds[0], axes, ["y"], folder / "model.onnx", dynamo=architecture.variant == "dynamo"
        )
        for index, feed in enumerate(feeds):
            np.savez(folder / f"{index}.npz", **feed)

    # These take longer to import than most models take to export, so the children inherit them.
    for module in ("timm", "torchvision", "transformers.modeling_utils"):
        import_module(module)
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        (folder := Path(scratch) / "export").mkdir()
        apart(lambda: write(folder))
        folder.rename(architecture.folder)


def answers(engine: str, folder: Path, cases: list[Path]) -> tuple[float, dict[Path, list[np.ndarray] | str]]:
    """The processor seconds that loading takes in a new process, and each case's outputs or error."""

    def work() -> tuple[float, dict[Path, list[np.ndarray] | str]]:
        load, start = race.loader(engine, 1), time.process_time()
        run = load(str(folder / "model.onnx"))
        seconds, results = time.process_time() - start, {}
        for case in cases:
            try:
                results[case] = run(dict(np.load(case)))
            except Exception as error:  # noqa: BLE001 - an exporter may have fixed a size that the case changes
                results[case] = " ".join(str(error).split())[:160]
        return seconds, results

    return apart(work)


@dataclass
class Verdict:
    outcome: str
    detail: str
    load_ratio: float | None = None


def judge(architecture: Architecture) -> Verdict:
    folder = architecture.folder
    try:
        if not folder.exists():
            export(architecture)
        theirs, want = answers("onnxruntime", folder, sorted(folder.glob("*.npz")))
    except ChildProcessError as error:
        return Verdict("left out", str(error))
    cases = [
        case for case, outputs in want.items() if isinstance(outputs, list) and np.isfinite(outputs[0]).all()
    ]
    if not cases:
        return Verdict("left out", "ONNX Runtime runs no case")
    try:
        ours, got = answers("sardonyx", folder, cases)
    except ChildProcessError as error:
        return Verdict("FAILS", str(error))
    for case in cases:
        if isinstance(got[case], str):
            return Verdict("FAILS", f"{case.name}: {got[case]}")
        if (error := race.distance(got[case], want[case], rms=False)) > MOST_ERROR:
            return Verdict("FAILS", f"{case.name} differs by {error:.1e}")
    if ours > theirs:
        # One timing is noisy, so where it could decide, each engine gets the best of three.
        for _ in range(2):
            ours = min(ours, answers("sardonyx", folder, [])[0])
            theirs = min(theirs, answers("onnxruntime", folder, [])[0])
    detail = f"loads in {ours:.3f} s, ONNX Runtime in {theirs:.3f} s"
    return Verdict("right" if ours <= MOST_LOAD_RATIO * theirs else "SLOW", detail, ours / theirs)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("architectures", nargs="*", type=Architecture.parse, metavar="SOURCE/NAME[:VARIANT]")
    parser.add_argument("--store", action="store_true", help="also add each, without weights, to the tests")
    args = parser.parse_args()
    listed = Path(__file__).with_suffix(".txt").read_text().split()
    import_module("sardonyx")
    import_module("onnxruntime").set_default_logger_severity(4)  # it logs each error that it also raises

    tried = {}
    for architecture in args.architectures or map(Architecture.parse, listed):
        verdict = judge(architecture)
        print(f"{architecture!s:52} {verdict.outcome}: {verdict.detail}", flush=True)
        if verdict.outcome != "left out":
            tried[str(architecture)] = verdict
            if args.store:
                skeletons.store(architecture.folder)
    ratios = {label: verdict.load_ratio for label, verdict in tried.items() if verdict.load_ratio}
    if ratios:
        worst = max(ratios, key=ratios.__getitem__)
        mean = statistics.geometric_mean(ratios.values())
        print(
            f"load time over ONNX Runtime's: geometric mean {mean:.2f}, worst {ratios[worst]:.2f} ({worst})"
        )
    short = [label for label, verdict in tried.items() if verdict.outcome != "right"]
    print(
        f"{len(tried) - len(short)} of {len(tried)} right and quick to load; short: {' '.join(short) or 'none'}"
    )
    sys.exit(bool(short) or not tried)


if __name__ == "__main__":
    main()
