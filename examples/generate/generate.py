"""Generates text greedily with SmolLM2, carrying the key/value cache from step to step.

MODEL is an export with `past_key_values.*` inputs, as `bench/zoo.py smollm2 smollm2_int4` makes.
Needs `tokenizers` and `huggingface-hub`, and for --compare `onnxruntime`.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import sardonyx

Step = Callable[[dict[str, Any]], Any]


def cache_pairs(session: Any) -> dict[str, str]:
    return {
        output.name: output.name.replace("present", "past_key_values") for output in session.get_outputs()[1:]
    }


def sardonyx_step(path: str) -> Step:
    session = sardonyx.InferenceSession(path)
    state = session.carry(cache_pairs(session))
    return lambda feed: state.run(feed)[0]


def onnxruntime_step(path: str) -> Step:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = list(cache_pairs(session).values())
    shapes = {argument.name: argument.shape for argument in session.get_inputs()}
    cache = {name: np.zeros((1, shapes[name][1], 0, shapes[name][3]), np.float32) for name in names}

    def step(feed: dict[str, Any]) -> Any:
        logits, *present = session.run(None, feed | cache)
        cache.update(zip(names, present, strict=True))
        return logits

    return step


def generate(step: Step, prompt: list[int], count: int) -> tuple[list[int], float]:
    """The next `count` tokens, and how many came each second after the first."""
    tokens, seen, times = list(prompt), 0, []
    for _ in range(count):
        feed = {
            "input_ids": [tokens[seen:]],
            "attention_mask": [[1] * len(tokens)],
            "position_ids": [range(seen, len(tokens))],
        }
        seen = len(tokens)
        tokens.append(
            int(step({name: np.array(value, np.int64) for name, value in feed.items()})[0, -1].argmax())
        )
        times.append(time.perf_counter())
    return tokens[len(prompt) :], (count - 1) / max(times[-1] - times[0], 1e-9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("prompt", nargs="?", default="Sardonyx is a gemstone that")
    parser.add_argument("--tokens", type=int, default=64, help="how many to generate")
    parser.add_argument("--prompt-tokens", type=int, help="repeat or cut the prompt to this length")
    parser.add_argument("--compare", action="store_true", help="generate with ONNX Runtime too")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"))
    prompt = tokenizer.encode(arguments.prompt).ids
    prompt = np.resize(prompt, arguments.prompt_tokens or len(prompt)).tolist()
    tokens, rate = generate(sardonyx_step(arguments.model), prompt, arguments.tokens)
    print(arguments.prompt + tokenizer.decode(tokens))
    print(f"Sardonyx: {rate:.1f} tokens/s", file=sys.stderr)
    if arguments.compare:
        theirs, rate = generate(onnxruntime_step(arguments.model), prompt, arguments.tokens)
        print(
            f"ONNX Runtime: {rate:.1f} tokens/s, {'the same' if theirs == tokens else 'other'} tokens",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()
