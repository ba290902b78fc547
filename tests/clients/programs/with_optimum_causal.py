import sys

import numpy as np
from exports import each_way
from optimum.onnxruntime import ORTModelForCausalLM
from transformers import AutoTokenizer

NAME = "distilbert/distilgpt2"
tokenizer = AutoTokenizer.from_pretrained(NAME, padding_side="left", pad_token="<|endoftext|>")
batch = tokenizer(["The capital of France is", "Once"], padding=True, return_tensors="pt")
np.savez(
    sys.argv[1],
    *(model.generate(**batch, max_new_tokens=10) for model in each_way(ORTModelForCausalLM, NAME)),
)
