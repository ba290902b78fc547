#!/usr/bin/env python3
"""Architectures that no kernel was tuned on: `unseen_zoo.py [NAME...]`.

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
    "dla34": 192,
    "edgenext_xx_small": 256,
    "efficientformer_l1": 224,
    "fastvit_t8": 256,
    "hrnet_w18_small": 192,
    "lcnet_100": 224,
    "pvt_v2_b0": 224,
    "res2net50_26w_4s": 160,
    "rexnet_100": 224,
    "xcit_nano_12_p16_224": 224,
}
TORCHVISION = {"mnasnet1_0": 224, "resnet18": 224, "vgg11": 224}
WIDTHS = {"vocab_size": 20000, "hidden_size": 256, "num_hidden_layers": 3, "num_attention_heads": 4}
TEXT = {
    "bloom": WIDTHS,
    "electra": WIDTHS | {"intermediate_size": 1024},
    "opt": WIDTHS | {"ffn_dim": 1024, "word_embed_proj_dim": 256},
    "phi": WIDTHS | {"intermediate_size": 1024},
    "qwen3": WIDTHS | {"intermediate_size": 768, "num_key_value_heads": 2, "head_dim": 64},
    "roformer": WIDTHS | {"intermediate_size": 1024},
}
Make = Callable[[Path], zoo.Cases]


def named(name: str, make: Make) -> Make:
    make.__name__ = name
    return make


def classifier(name: str, side: int) -> Make:
    def make(to: Path) -> zoo.Cases:
        model = timm.create_model(name) if name in TIMM else torchvision.models.get_model(name)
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
    """LR-ASPP, which enlarges its classes to the size of the picture."""
    model = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    image = zoo.normal(1, 3, 320, 320)
    return wide_zoo.single(zoo.calling(zoo.untrained(model), lambda m, x: m(x)["out"]), "320", image, to, {})


if __name__ == "__main__":
    images = [classifier(name, side) for name, side in (TIMM | TORCHVISION).items()]
    zoo.main([*images, segmenter, *(text(name, sizes) for name, sizes in TEXT.items())])
