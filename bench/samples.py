"""Real sentences, pictures and speech as inputs of the zoo's models, in two sets that share no source.

The sentences are Python's own documentation, the pictures are the photographs that come with scikit-image and
scikit-learn, and the speech is the recordings of Debian's `pocketsphinx-testdata`, or those in $SPEECH_DIR.
"""

import os
import re
import wave
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image
from tokenizers import Tokenizer

Feed = dict[str, np.ndarray]
PHOTOGRAPHS = ["astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg", "motorcycle_left.png", "camera.png",
               "coins.png", "horse.png", "china.jpg", "flower.jpg", "brick.png", "grass.png"]  # fmt: skip
SPEECH = Path(os.environ.get("SPEECH_DIR", "/usr/share/pocketsphinx/test/data"))


def sentences(count: int) -> list[list[str]]:
    text = " ".join(" ".join(topics.values()).split())
    found = list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][a-zA-Z ,-]{40,200}\.", text)))
    np.random.default_rng(0).shuffle(found)
    return [found[side::2][:count] for side in (0, 1)]


def tokenizer(repository: str) -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))


def minilm() -> list[list[Feed]]:
    encoder = tokenizer("Xenova/all-MiniLM-L6-v2")
    encoder.enable_padding()

    def batch(texts: list[str]) -> Feed:
        rows = encoder.encode_batch(texts)
        fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        return {name: np.array([getattr(row, field) for row in rows]) for name, field in fields.items()}

    return [[batch(texts)] for texts in sentences(64)]


def smollm2() -> list[list[Feed]]:
    encoder, length = tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct"), 96
    names = [f"past_key_values.{layer}.{part}" for layer in range(30) for part in ("key", "value")]
    fixed = dict.fromkeys(names, np.zeros((1, 3, 0, 64), np.float32))
    fixed |= {"attention_mask": np.ones((1, length), np.int64), "position_ids": np.arange(length)[None]}

    def prompts(texts: list[str], count: int) -> list[Feed]:
        ids = np.array(encoder.encode(" ".join(texts)).ids[: count * length]).reshape(count, 1, length)
        return [{"input_ids": own, **fixed} for own in ids]

    return [prompts(texts, count) for texts, count in zip(sentences(100), (8, 2), strict=True)]


def resnet50() -> list[list[Feed]]:
    folders = [Path(str(spec.origin)).parent for name in ("skimage", "sklearn") if (spec := find_spec(name))]

    def crops(name: str) -> list[Feed]:
        picture = Image.open(next(path for folder in folders for path in folder.rglob(name))).convert("RGB")
        width, height = picture.size
        boxes = [(0, 0, width, height), (width // 5, height // 5, width * 4 // 5, height * 4 // 5)]
        pixels = [np.array(picture.resize((224, 224), box=box)) / 255 for box in boxes]
        scaled = [(own - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225) for own in pixels]
        return [{"image": own.transpose(2, 0, 1)[None].astype(np.float32, order="C")} for own in scaled]

    return [[feed for name in PHOTOGRAPHS[side::2] for feed in crops(name)] for side in (0, 1)]


def whisper_encoder() -> list[list[Feed]]:
    from transformers import WhisperFeatureExtractor

    def spectrogram(paths: list[Path]) -> Feed:
        frames = b""
        for path in paths:
            with wave.open(str(path)) as file:
                frames += file.readframes(file.getnframes())
        sound = np.frombuffer(frames, np.int16) / 32768
        return {
            "mel": WhisperFeatureExtractor()(sound, sampling_rate=16000, return_tensors="np").input_features
        }

    paths = sorted(SPEECH.rglob("*.wav"))
    return [[spectrogram(paths[start::4]) for start in (side, side + 2)] for side in (0, 1)]
