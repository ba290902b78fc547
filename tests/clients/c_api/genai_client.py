"""onnxruntime-genai with SmolLM2-135M-Instruct: greedy decoding, rewinding, and beam search."""

import sys
from functools import partial

import onnxruntime_genai as og
from reporting import medians, report, seconds

QUESTION = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"


def start(model, prompt, count, **search):
    parameters = og.GeneratorParams(model)
    parameters.set_search_options(max_length=len(prompt) + count, do_sample=False, **search)
    generator = og.Generator(model, parameters)
    generator.append_tokens(prompt)
    return generator


def finish(generator):
    while not generator.is_done():
        generator.generate_next_token()
    return generator.get_sequence(0)


def tokens_per_second(model, prompt, count=128):
    generator = start(model, prompt, count, min_length=len(prompt) + count)
    return count / seconds(partial(finish, generator))


result, timings = {}, {}
for precision in ["fp32", "int4"]:
    model = og.Model(f"{sys.argv[1]}/genai-{precision}")
    tokenizer = og.Tokenizer(model)
    prompt = tokenizer.encode(QUESTION)
    generator = start(model, prompt, 16)
    answers = [tokenizer.decode(finish(generator)[len(prompt) :])]
    generator.rewind_to(len(prompt) + 2)
    answers.append(tokenizer.decode(finish(generator)[len(prompt) :]))
    beams = start(model, prompt, 7, num_beams=3, past_present_share_buffer=False)
    result[precision] = [*answers, tokenizer.decode(finish(beams)[len(prompt) :])]
    long_prompt = (list(prompt) * 40)[:512]
    timings[precision] = medians(
        tokens_per_s=partial(tokens_per_second, model, prompt),
        tokens_per_s_after_512=partial(tokens_per_second, model, long_prompt),
        prompt_of_512_s=partial(seconds, partial(start, model, long_prompt, 1)),
    )
report("genai", result, timings)
