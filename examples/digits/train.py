"""Trains the small convolutional network `digits.onnx`, and saves one test image as `seven.npy` and `seven.png`.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak,
UCI Machine Learning Repository): 1,797 images of 8 by 8 pixels. Needs torch, onnx, Pillow and scikit-learn.
"""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

FOLDER = Path(__file__).parent
HELD_OUT = 297


def network() -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)

    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for _ in range(15):
        for batch in torch.randperm(len(images) - HELD_OUT).split(50):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()

    model.append(nn.Softmax(dim=1)).eval()
    images, labels = images[-HELD_OUT:], labels[-HELD_OUT:]
    print(f"held-out accuracy: {(model(images).argmax(1) == labels).float().mean():.1%}")
    seven = images[labels == 7][:1]
    np.save(FOLDER / "seven.npy", seven.numpy())
    Image.fromarray((seven[0, 0] * 255).round().byte().numpy().repeat(8, 0).repeat(8, 1)).save(
        FOLDER / "seven.png"
    )
    torch.onnx.export(
        model,
        (seven,),
        FOLDER / "digits.onnx",
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
