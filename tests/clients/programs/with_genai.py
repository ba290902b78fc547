import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime_genai as og
from exports import FOLDER

if not (FOLDER / "genai-int4").exists():
    subprocess.check_call([Path(__file__).parent.parent / "c_api" / "run", "genai"])
model = og.Model(str(FOLDER / "genai-int4"))
prompt = og.Tokenizer(model).encode(
    "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
)
parameters = og.GeneratorParams(model)
parameters.set_search_options(max_length=len(prompt) + 7, do_sample=False)
generator = og.Generator(model, parameters)
generator.append_tokens(prompt)
while not generator.is_done():
    generator.generate_next_token()
np.savez(sys.argv[1], tokens=generator.get_sequence(0))
