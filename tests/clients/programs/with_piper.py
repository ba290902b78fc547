import sys

import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

NAME = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", file) for file in (NAME, f"{NAME}.json")))
without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
chunks = voice.synthesize("The quick brown fox jumps over the lazy dog. Does it?", without_noise)
np.savez(sys.argv[1], audio=np.concatenate([chunk.audio_float_array for chunk in chunks]))
