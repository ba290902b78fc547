"""Fetches the published models that the tests run into `target/models`, where the Rust tests find them."""

import shutil
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "target" / "models"
SOURCES = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
}


def fetch(name):
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        from huggingface_hub import hf_hub_download

        FOLDER.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(hf_hub_download(*SOURCES[name]), partial := path.with_suffix(".partial"))
        partial.rename(path)
    return path


if __name__ == "__main__":
    for name in SOURCES:
        fetch(name)
