import sys

import numpy as np
import onnxruntime
from onnxruntime_extensions import gen_processing_models, get_library_path
from transformers import AutoTokenizer

options = onnxruntime.SessionOptions()
options.register_custom_ops_library(get_library_path())
results = []
for name in ("google-bert/bert-base-uncased", "openai-community/gpt2"):
    encoder, _ = gen_processing_models(AutoTokenizer.from_pretrained(name, use_fast=False), pre_kwargs={})
    session = onnxruntime.InferenceSession(encoder.SerializeToString(), options)
    results += session.run(
        None, {session.get_inputs()[0].name: np.array(["Sardonyx is a banded chalcedony."])}
    )
np.savez(sys.argv[1], *results)
