"""Tokens per second of greedy decoding from Python, on Sardonyx and on ONNX Runtime, for each way to keep the cache.

MODEL is a decoder with `past_key_values.*` inputs. Shared buffers need GroupQueryAttention, which
onnxruntime-genai's builder writes.
"""

import argparse
import os
import statistics
import time

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

import sardonyx


def cache_pairs(session):
    names = [output.name for output in session.get_outputs() if output.name.startswith("present")]
    return {name: name.replace("present", "past_key_values") for name in names}


def carried(session, layouts, capacity):
    state = session.carry(cache_pairs(session))
    return lambda feed: state.run(feed)[0]


def handed_back(session, layouts, capacity):
    pairs = cache_pairs(session)
    cache = {name: np.zeros((1, heads, 0, size), dtype) for name, (heads, size, dtype) in layouts.items()}

    def step(feed):
        logits, *present = session.run(["logits", *pairs], feed | cache)
        cache.update(zip(pairs.values(), present, strict=True))
        return logits

    return step


def shared_buffers(session, layouts, capacity):
    engine = sardonyx if isinstance(session, sardonyx.InferenceSession) else onnxruntime
    binding = session.io_binding()
    buffers = []
    for present, past in cache_pairs(session).items():
        heads, size, dtype = layouts[past]
        buffers.append(engine.OrtValue.ortvalue_from_numpy(np.zeros((1, heads, capacity, size), dtype)))
        binding.bind_ortvalue_input(past, buffers[-1])
        binding.bind_ortvalue_output(present, buffers[-1])

    def step(feed):
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        return binding.get_outputs()[len(buffers)].numpy()

    return step


def feed_for(tokens, seen, inputs):
    feed = {
        "input_ids": [tokens[seen:]],
        "attention_mask": [[1] * len(tokens)],
        "position_ids": [range(seen, len(tokens))],
    }
    return {name: np.array(value, np.int64) for name, value in feed.items() if name in inputs}


def generate(step, inputs, prompt, count):
    """The next `count` tokens, and how many came each second after the first."""
    tokens, seen, times = list(prompt), 0, []
    for _ in range(count):
        feed, seen = feed_for(tokens, seen, inputs), len(tokens)
        tokens.append(int(step(feed)[0, -1].argmax()))
        times.append(time.perf_counter())
    return tokens[len(prompt) :], (count - 1) / (times[-1] - times[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--prompt-tokens", type=int, default=512)
    parser.add_argument("--tokens", type=int, default=128, help="how many to generate; at least 2")
    parser.add_argument("--capacity", type=int, default=2048, help="the rows of a shared buffer")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    ours, theirs = sardonyx.InferenceSession(arguments.model), onnxruntime.InferenceSession(arguments.model)
    inputs, prompt = (
        {own.name for own in ours.get_inputs()},
        np.resize(range(100, 150), arguments.prompt_tokens).tolist(),
    )
    state = ours.carry(cache_pairs(ours))
    state.run(feed_for(prompt[:1], 0, inputs))
    layouts = {name: (*state[name].shape[1::2], state[name].dtype) for name in cache_pairs(ours).values()}

    ways = [(theirs, handed_back), (ours, handed_back), (ours, carried)]
    if any(node.op_type == "GroupQueryAttention" for node in sardonyx.load(arguments.model).nodes):
        ways += [(theirs, shared_buffers), (ours, shared_buffers)]
    expected = None
    for session, way in ways:
        steps = (way(session, layouts, arguments.capacity) for _ in range(arguments.rounds))
        [tokens, *_], rates = zip(
            *(generate(step, inputs, prompt, arguments.tokens) for step in steps), strict=True
        )
        expected = expected or tokens
        engine, note = (
            "Sardonyx" if session is ours else "ONNX Runtime",
            "" if tokens == expected else "  (other tokens)",
        )
        print(
            f"{engine:13} {way.__name__.replace('_', ' '):15} {statistics.median(rates):7.1f} tokens/s{note}"
        )


if __name__ == "__main__":
    main()
