import sys

import numpy as np
import torch
from silero_vad import load_silero_vad

# Vowel-like bursts between silences: a pitch whose harmonics peak at two formants.
time = np.arange(32_000) / 16_000
harmonics = np.arange(1, 25)[:, None] * 130.0
formants = np.exp(-(((harmonics - 700) / 200) ** 2)) + np.exp(-(((harmonics - 1200) / 250) ** 2))
voice = (formants * np.sin(2 * np.pi * harmonics * (time + 0.002 * np.sin(9 * time)))).sum(0)
audio = torch.tensor(0.1 * voice * np.maximum(np.sin(2 * np.pi * time), 0), dtype=torch.float32)
model = load_silero_vad(onnx=True)
np.savez(sys.argv[1], wide=model.audio_forward(audio, 16_000), narrow=model.audio_forward(audio[::2], 8_000))
