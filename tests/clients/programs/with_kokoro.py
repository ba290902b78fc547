import sys

import numpy as np
from huggingface_hub import hf_hub_download
from kokoro_onnx import Kokoro

voices = f"{sys.argv[1]}.voices.npz"
np.savez(voices, plain=np.full((510, 1, 256), 0.02, np.float32))
kokoro = Kokoro(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), voices)
audio, _ = kokoro.create("Hello there.", voice="plain", trim=False)
# The model takes the phases of Fourier terms that are zero but for rounding, so even on ONNX Runtime a change of 1e-7 in
# the voice gives another waveform. What is stable is the duration, and how loud the speech is.
np.savez(sys.argv[1], samples=[len(audio)], loudness=np.log10([audio.std()]))
