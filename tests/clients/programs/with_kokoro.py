import sys

import numpy as np
from huggingface_hub import hf_hub_download
from kokoro_onnx import Kokoro

voices = f"{sys.argv[1]}.voices.npz"
np.savez(voices, plain=np.full((510, 1, 256), 0.02, np.float32))
kokoro = Kokoro(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), voices)
audio, _ = kokoro.create("Hello there.", voice="plain", trim=False)
# The model's phases are chaotic, so the loudness over time is compared.
np.savez(sys.argv[1], loudness=audio[: len(audio) // 1200 * 1200].reshape(-1, 1200).std(1))
