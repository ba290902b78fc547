import sys

import numpy as np
from exports import FOLDER
from sentence_transformers import SentenceTransformer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
if not (folder := FOLDER / NAME).exists():
    SentenceTransformer(NAME, backend="onnx", model_kwargs={"export": True}).save_pretrained(str(folder))
np.savez(
    sys.argv[1],
    SentenceTransformer(str(folder), backend="onnx").encode(["A cat.", "Interest rates rose again."]),
)
