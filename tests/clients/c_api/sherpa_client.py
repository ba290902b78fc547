"""sherpa-onnx: Piper speaks without noise, then Silero finds the speech between two silences."""

import sys

import numpy as np
import sherpa_onnx as so
from reporting import medians, report, seconds

models = sys.argv[1]
vits = so.OfflineTtsVitsModelConfig(
    model=f"{models}/piper/model.onnx", tokens=f"{models}/piper/tokens.txt", noise_scale=0, noise_scale_w=0
)
tts = so.OfflineTts(so.OfflineTtsConfig(model=so.OfflineTtsModelConfig(vits=vits, num_threads=2)))
request = so.GenerationConfig()
request.phoneme_codepoints = [[ord(c) for c in "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."]]
audio = tts.generate("", request)
speech = np.array(audio.samples, np.float32)

resampled = np.interp(np.arange(0, len(speech), audio.sample_rate / 16000), np.arange(len(speech)), speech)
padded = np.pad(resampled, 16000).astype(np.float32)
config = so.VadModelConfig()
config.silero_vad.model = f"{models}/silero_vad.onnx"
vad = so.VoiceActivityDetector(config, buffer_size_in_seconds=30)


def detect():
    vad.reset()
    for start in range(0, len(padded), 512):
        vad.accept_waveform(padded[start : start + 512])
    vad.flush()
    segments = []
    while not vad.empty():
        segments.append([vad.front.start, len(vad.front.samples)])
        vad.pop()
    return segments


result = {"samples": len(speech), "rms": round(float(speech.std()), 4), "segments": detect()}
timings = medians(
    speak_s=lambda: seconds(lambda: tts.generate("", request)), detect_s=lambda: seconds(detect)
)
report("sherpa", result, timings)
