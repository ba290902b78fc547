"""Chats with a language model, carrying its key/value cache from token to token and from turn to turn.

MODEL is a decoder with `past_key_values.*` inputs, as optimum and onnxruntime-genai's builder export. With a
PROMPT it answers once; otherwise it reads your turns until the input ends.
Needs `tokenizers`, `jinja2` and `huggingface-hub`.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from datetime import datetime
from os.path import commonprefix
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from huggingface_hub import snapshot_download
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import sardonyx

DEFAULT_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def refuse(message: str) -> NoReturn:
    sys.exit(f"error: {message}")


class Format:
    """A model's tokenizer, chat template and stop tokens, from a folder or a repository on the hub."""

    def __init__(self, source: str) -> None:
        files = ["tokenizer*.json", "generation_config.json", "chat_template.jinja"]
        folder = Path(source if Path(source).is_dir() else snapshot_download(source, allow_patterns=files))

        def read(name: str) -> str:
            return (folder / name).read_text(encoding="utf-8") if (folder / name).exists() else ""

        config, generation, genai = (
            json.loads(read(f"{name}_config.json") or "{}") for name in ("tokenizer", "generation", "genai")
        )
        self.tokenizer = Tokenizer.from_str(
            read("tokenizer.json") or refuse(f"{source} has no tokenizer.json")
        )
        special = {name: config.get(name) for name in ("bos_token", "eos_token")}
        special = {
            name: token["content"] if isinstance(token, dict) else token or ""
            for name, token in special.items()
        }
        stops = (generation or genai.get("model", {})).get("eos_token_id", [])
        self.stops = {*np.ravel(stops).tolist(), self.tokenizer.token_to_id(special["eos_token"])}

        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        template = (
            read("chat_template.jinja")
            or config.get("chat_template")
            or refuse(f"{source} has no chat template")
        )
        helpers = {"raise_exception": refuse, "strftime_now": datetime.now().astimezone().strftime}
        self.template = environment.from_string(template, special | helpers)

    def prompt(self, messages: list[dict[str, str]]) -> list[int]:
        text = self.template.render(messages=messages, add_generation_prompt=True)
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)


class Decoder:
    """A model, and the tokens that its cache holds."""

    def __init__(self, path: Path) -> None:
        options = sardonyx.SessionOptions()
        options.last_token_only = ["logits"]
        session = sardonyx.InferenceSession(path, options)
        caches = [output.name for output in session.get_outputs() if output.name.startswith("present")]
        self.state = session.carry({name: name.replace("present", "past_key_values") for name in caches})
        self.inputs = {argument.name for argument in session.get_inputs()}
        self.cached: list[int] = []

    def scores(self, tokens: list[int]) -> Any:
        """The logits of the token after `tokens`. Only those that the cache lacks are read."""
        # A template may write earlier turns otherwise than they were generated, so the cache goes back
        # to where they part.
        kept = len(commonprefix([self.cached, tokens[:-1]]))
        self.state.truncate(kept)
        feed = {
            "input_ids": [tokens[kept:]],
            "attention_mask": [[1] * len(tokens)],
            "position_ids": [range(kept, len(tokens))],
        }
        [logits] = self.state.run({name: value for name, value in feed.items() if name in self.inputs})
        self.cached = list(tokens)
        return logits[0, -1]


def sample(logits: Any, temperature: float, top_p: float, random: np.random.Generator) -> int:
    """Draws from the likeliest tokens that together have the probability `top_p`."""
    if temperature <= 0:
        return int(logits.argmax())
    weights = np.exp((logits.astype(np.float64) - logits.max()) / temperature)
    # Sorting the whole vocabulary would take about as long as the model. No token below this share can be
    # in the nucleus.
    likely = np.flatnonzero(weights >= min(1, (1 - top_p) * weights.sum() / len(weights)))
    order = likely[np.argsort(-weights[likely])]
    nucleus = order[: np.searchsorted(np.cumsum(weights[order]), top_p * weights.sum()) + 1]
    return int(random.choice(nucleus, p=weights[nucleus] / weights[nucleus].sum()))


def turns() -> Iterator[str]:
    while True:
        try:
            yield input("> " if sys.stdin.isatty() else "")
        except (EOFError, KeyboardInterrupt):
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("prompt", nargs="?")
    parser.add_argument(
        "--tokenizer",
        help=f"a folder or a repository; by default the model's folder, else {DEFAULT_TOKENIZER}",
    )
    parser.add_argument("--system", help="the system message")
    parser.add_argument("--tokens", type=int, default=256, help="the most in one answer")
    parser.add_argument("--temperature", type=float, default=0.5, help="0 always takes the likeliest token")
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()

    # A repository keeps its models in the folder `onnx`, below the tokenizer.
    beside = (
        str(folder)
        for folder in arguments.model.absolute().parents[:2]
        if (folder / "tokenizer.json").exists()
    )
    form = Format(arguments.tokenizer or next(beside, DEFAULT_TOKENIZER))
    decoder, random = Decoder(arguments.model), np.random.default_rng(arguments.seed)
    messages = [{"role": "system", "content": arguments.system}] if arguments.system else []
    for question in [arguments.prompt] if arguments.prompt else turns():
        messages.append({"role": "user", "content": question})
        prompt, stream = form.prompt(messages), DecodeStream(skip_special_tokens=True)
        answer: list[int] = []
        while len(answer) < arguments.tokens:
            token = sample(decoder.scores(prompt + answer), arguments.temperature, arguments.top_p, random)
            if token in form.stops:
                break
            answer.append(token)
            print(stream.step(form.tokenizer, token) or "", end="", flush=True)
        print()
        messages.append({"role": "assistant", "content": form.tokenizer.decode(answer)})


if __name__ == "__main__":
    try:
        main()
    except sardonyx.SardonyxError as error:
        refuse(str(error))
