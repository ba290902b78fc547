import sys

import numpy as np
from exports import each_way
from optimum.onnxruntime import ORTModelForFeatureExtraction
from transformers import AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
batch = AutoTokenizer.from_pretrained(NAME)(
    ["A cat.", "Interest rates rose again."], padding=True, return_tensors="pt"
)
np.savez(
    sys.argv[1], *(model(**batch).last_hidden_state for model in each_way(ORTModelForFeatureExtraction, NAME))
)
