import sys

import numpy as np
from exports import each_way
from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
from transformers import AutoProcessor

NAME = "openai/whisper-tiny"
time = np.arange(32_000) / 16_000
sound = 0.2 * np.sin(2 * np.pi * (200 + 300 * time) * time) * np.sin(9 * time)
features = AutoProcessor.from_pretrained(NAME)(
    sound, sampling_rate=16_000, return_tensors="pt"
).input_features
models = each_way(ORTModelForSpeechSeq2Seq, NAME)
np.savez(sys.argv[1], *(model.generate(features, language="en", max_new_tokens=8) for model in models))
