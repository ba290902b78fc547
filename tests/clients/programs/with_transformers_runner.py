import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from transformers import AutoModel, AutoTokenizer
from transformers.convert_graph_to_onnx import optimize
from transformers.models.bert import BertOnnxConfig
from transformers.onnx import validate_model_outputs

NAME = "sentence-transformers/all-MiniLM-L6-v2"
path = Path(sys.argv[1]).with_suffix(".onnx")
path.write_bytes(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).read_bytes())
model, tokenizer = AutoModel.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME)
# Each raises unless the file's outputs are PyTorch's.
for file in (path, optimize(path)):
    validate_model_outputs(
        BertOnnxConfig(model.config), tokenizer, model, file, ["last_hidden_state"], atol=1e-4
    )
np.savez(sys.argv[1], validated=[True])
