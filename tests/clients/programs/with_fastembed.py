import sys

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

MODEL = "Xenova/all-MiniLM-L6-v2"
TextEmbedding.add_custom_model(
    MODEL, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=MODEL), dim=384
)
texts = ["A short one.", "Sardonyx is a banded variety of chalcedony, with layers of red and white.", ""]
np.savez(sys.argv[1], vectors=list(TextEmbedding(MODEL, threads=2).embed(texts)))
