#!/usr/bin/env python3
"""Architectures that no kernel or rule was tuned on: `unseen_zoo.py [NAME...]`.

They land in ~/.cache/onnx-zoo-unseen; time them with `ZOO_DIR=~/.cache/onnx-zoo-unseen race.py`. Weights are random,
and the batches of text are padded, as real ones are.
"""

import os
from collections.abc import Callable
from pathlib import Path

os.environ.setdefault("ZOO_DIR", str(Path.home() / ".cache" / "onnx-zoo-unseen"))

import timm
import torchvision
import transformers
import wide_zoo
import zoo

# Each with the side of its images.
TIMM = {
    "convnext_atto": 224,
    "efficientnet_b0": 224,
    "ghostnet_100": 224,
    "levit_128s": 224,
    "mobilevit_xs": 256,
    "poolformer_s12": 192,
    "repvgg_a0": 160,
    "resnext26ts": 192,
    "deit_tiny_patch16_224": 224,
}
TORCHVISION = {"densenet121": 160, "googlenet": 224, "shufflenet_v2_x1_0": 224, "squeezenet1_1": 224}
WIDTHS = {"vocab_size": 20000, "hidden_size": 256, "num_hidden_layers": 3, "num_attention_heads": 4}
TEXT = {
    "albert": WIDTHS | {"intermediate_size": 1024},
    "gemma2": WIDTHS | {"intermediate_size": 768, "num_key_value_heads": 2, "head_dim": 64},
    "gpt2": WIDTHS,
    "gpt_neox": WIDTHS | {"intermediate_size": 1024},
    "gptj": WIDTHS | {"rotary_dim": 32},
    "mpnet": WIDTHS | {"intermediate_size": 1024},
}
Make = Callable[[Path], zoo.Cases]


def named(name: str, make: Make) -> Make:
    make.__name__ = name
    return make


def classifier(name: str, side: int) -> Make:
    def make(to: Path) -> zoo.Cases:
        options = {"aux_logits": False, "init_weights": False} if name == "googlenet" else {}
        model = timm.create_model(name) if name in TIMM else torchvision.models.get_model(name, **options)
        return wide_zoo.single(
            zoo.untrained(model), f"1x{side}", zoo.normal(1, 3, side, side), to, {0: "batch"}
        )

    return named(name, make)


def text(name: str, sizes: dict[str, int]) -> Make:
    def make(to: Path) -> zoo.Cases:
        config = transformers.AutoConfig.for_model(name, **sizes, use_cache=False)
        model = transformers.AutoModel.from_config(config, attn_implementation="eager")
        return wide_zoo.text_encoder(model.float(), 2, 160, to, dynamo=False)

    return named(name, make)


def segmenter(to: Path) -> zoo.Cases:
    """DeepLab, whose pyramid has dilations as large as its maps."""
    model = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    image = zoo.normal(1, 3, 320, 320)
    return wide_zoo.single(zoo.calling(zoo.untrained(model), lambda m, x: m(x)["out"]), "320", image, to, {})


if __name__ == "__main__":
    images = [classifier(name, side) for name, side in (TIMM | TORCHVISION).items()]
    zoo.main([*images, segmenter, *(text(name, sizes) for name, sizes in TEXT.items())])
