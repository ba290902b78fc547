import sys

import numpy as np
from exports import each_way
from optimum.onnxruntime import ORTModelForSeq2SeqLM
from transformers import AutoTokenizer

NAME = "google-t5/t5-small"
texts = ["translate English to German: The house is small.", "translate English to French: Good morning."]
batch = AutoTokenizer.from_pretrained(NAME)(texts, padding=True, return_tensors="pt")
models = each_way(ORTModelForSeq2SeqLM, NAME)
np.savez(sys.argv[1], *(model.generate(**batch, num_beams=3, max_new_tokens=10) for model in models))
