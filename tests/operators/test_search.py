"""The com.microsoft operators that generate text, on tiny decoders, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import assert_same, check, ints, normal, run, session
from test_microsoft import i32, node

import sardonyx
from sardonyx.errors import SardonyxError

# Whisper's vocabulary has words, the end, control tokens and timestamps, in this order.
TOKENS, END, START, FIRST_TIME = 80, 9, 10, 16
PAD, WIDTH, F32 = 0, 8, np.float32
CACHE = ["rows", 2, "past", 4]
SOURCE_KEYS = ["rows", 2, "source", 4]
LOGITS = ["rows", "new", TOKENS]


def op(op_type, inputs, outputs, **attributes):
    if "Attention" in op_type:
        attributes |= {"domain": "com.microsoft", "num_heads": 2}
    inputs = ["" if name == "_" else name for name in inputs.split()]
    return helper.make_node(op_type, inputs, outputs.split(), **attributes)


def graph(nodes, inputs, outputs):
    """Its matrices are tokens, positions or masks. The weights are those of the enclosing graph."""

    def declare(name, shape):
        return helper.make_tensor_value_info(
            name, TensorProto.INT32 if len(shape) == 2 else TensorProto.FLOAT, shape
        )

    return helper.make_graph(
        nodes, "body", *([declare(*item) for item in side.items()] for side in (inputs, outputs))
    )


WEIGHTS = {
    "words": normal(TOKENS, WIDTH),
    "places": normal(40, WIDTH),
    "projection": normal(WIDTH, 3 * WIDTH) / 2,
    "no_bias": np.zeros(3 * WIDTH, F32),
    "unembedding": normal(WIDTH, TOKENS) / 2,
    # The end is made likely, and timestamps, which are many, unlikely.
    "prior": np.select([np.arange(TOKENS) == END, np.arange(TOKENS) >= FIRST_TIME], [1.5, -2], 0).astype(F32),
}
HEAD = [op("Add", "x attended", "y"), op("MatMul", "y unembedding", "z"), op("Add", "z prior", "logits")]


def gpt():
    nodes = [
        op("Gather", "words input_ids", "word"),
        op("Gather", "places position_ids", "place"),
        op("Add", "word place", "x"),
        op("Attention", "x projection no_bias attention_mask past_0", "attended present_0", unidirectional=1),
    ]
    inputs = {
        "input_ids": ["rows", "new"],
        "position_ids": ["rows", "new"],
        "attention_mask": ["rows", "all"],
    }
    outputs = {"logits": LOGITS, "present_0": [2, "rows", 2, "all", 4]}
    return graph(nodes + HEAD, inputs | {"past_0": [2, *CACHE]}, outputs)


def pair(name, shape):
    return {name.format(side): shape for side in ("key", "value")}


def encoder_and_decoder(is_speech, encoder_decodes):
    mask = {} if is_speech else {"encoder_attention_mask": ["rows", "source"]}
    source = {"encoder_input_ids": ["rows", WIDTH, "source"] if is_speech else ["rows", "source"]} | mask
    mask_name, keys = next(iter(mask), "_"), pair("present_{}_cross_0", SOURCE_KEYS)
    caches = pair("present_{}_self_0", ["rows", 2, "all", 4])

    def step(tokens, past, source_keys):
        return [
            op("Gather", f"words {tokens}", "word"),
            op(
                "MultiHeadAttention",
                f"word word word _ _ _ {past}",
                f"own {' '.join(caches)}",
                unidirectional=1,
            ),
            op("Add", "word own", "x"),
            op("MultiHeadAttention", f"x {' '.join(source_keys)} _ {mask_name}", "attended"),
            *HEAD,
        ]

    states = "encoder_hidden_states"
    nodes = [
        op("Transpose", "encoder_input_ids", states, perm=[0, 2, 1])
        if is_speech
        else op("Gather", "words encoder_input_ids", states),
        op("MultiHeadAttention", f"{states} {states} {states}", f"unused {' '.join(keys)}"),
    ]
    if encoder_decodes:
        nodes += step("decoder_input_ids", "", keys)
        outputs = {"logits": LOGITS, states: ["rows", "source", WIDTH]} | caches | keys
        encoder = graph(nodes, source | {"decoder_input_ids": ["rows", "new"]}, outputs)
    else:
        encoder = graph(nodes, source, keys)
    past, past_keys = pair("past_{}_self_0", CACHE), pair("past_{}_cross_0", SOURCE_KEYS)
    inputs = {"input_ids": ["rows", 1]} | mask | past | past_keys
    decoder = graph(step("input_ids", " ".join(past), past_keys), inputs, {"logits": LOGITS} | caches)
    return {
        "encoder": encoder,
        "decoder": decoder,
        "model_type": 1 + is_speech,
        "decoder_start_token_id": START,
    }


def search(op_type, *inputs, outputs=1, **attributes):
    attributes = {"eos_token_id": END, "pad_token_id": PAD, "decoder": gpt()} | attributes
    model, feed = node(op_type, *inputs, outputs=outputs, **attributes)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in WEIGHTS.items())
    return model, feed


class Draw:
    """A prompt with some padding on the left, and options, all chosen by a seed."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.batch = 1 + seed % 3
        self.prompt = self.random.integers(1, END, (self.batch, 4), dtype=np.int32)
        self.prompt[-1, : self.pick(0, 2)] = PAD

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def mask(self, *shape):
        return self.pick(None, (self.random.random(shape) > 0.2).astype(np.int32))

    def lengths(self):
        return [i32(self.pick(6, 14)), i32(self.pick(0, 7))]

    def beams(self):
        count = self.pick(1, 2, 4)
        return [i32(count), i32(self.pick(1, count)), F32([self.pick(1, 0.5, 2)])]

    def rules(self):
        return [F32([self.pick(1, 1.7)]), self.mask(TOKENS), self.mask(self.batch, TOKENS)]

    def attributes(self):
        return {"no_repeat_ngram_size": self.pick(0, 1, 2, 3)}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("family", ["gpt", "gpt with a first decoder", "t5", "t5 whose encoder decodes"])
def test_beam_search(family, seed):
    draw = Draw(seed)
    graphs = (
        encoder_and_decoder(False, family != "t5")
        if "t5" in family
        else {"init_decoder": gpt()}
        if family != "gpt"
        else {}
    )
    mask = draw.pick(None, np.ones_like(draw.prompt))
    inputs = [draw.prompt, *draw.lengths(), *draw.beams(), *draw.rules(), mask]
    check(*search("BeamSearch", *inputs, outputs=2, early_stopping=seed % 2, **draw.attributes(), **graphs))


@pytest.mark.parametrize("family", ["gpt", "t5"])
def test_the_scores_of_each_step(family):
    graphs = encoder_and_decoder(False, True) if family == "t5" else {}
    check(
        *search(
            "BeamSearch",
            i32([1], [2]),
            i32(6),
            i32(6),
            i32(3),
            i32(2),
            F32([1]),
            F32([1]),
            outputs=3,
            **graphs,
        )
    )


def whisper(draw, *more, outputs=2, **attributes):
    names = ["translate", "transcribe", "start_of_lm", "no_speech", "no_timestamps", "beginning_timestamp"]
    attributes |= {f"{name}_token_id": token for token, name in enumerate(names, START + 1)}
    inputs = [normal(draw.batch, WIDTH, 5), *draw.lengths(), *draw.beams(), *draw.rules(), None, *more]
    return search(
        "WhisperBeamSearch", *inputs, outputs=outputs, **attributes, **encoder_and_decoder(True, True)
    )


@pytest.mark.parametrize("seed", range(16))
def test_whisper(seed):
    draw = Draw(seed)
    forced = draw.pick(
        None, *(np.tile(i32(START, 3, last), (draw.batch, 1)) for last in (START + 2, FIRST_TIME))
    )
    check(
        *whisper(
            draw, forced, i32(seed % 4 > 0), None, None, F32([draw.pick(1, 0.6)]), early_stopping=seed % 2
        )
    )


def test_the_probability_of_no_speech():
    """ONNX Runtime computes it only on GPUs, but its scores of the first step hold the same number."""
    model, feed = whisper(Draw(1), outputs=5)
    model.graph.node[0].output[3] = ""
    del model.graph.output[3]
    feed = {name: np.ones_like(x) if name in ("x6", "x7", "x8") else x for name, x in feed.items()}
    scores = run(model, feed, engine=onnxruntime)[2]
    assert_same(run(model, feed)[3], np.exp(scores[0, :, 0, START + 4]))


def check_single_sequences(model, feed):
    (want,) = run(model, feed, engine=onnxruntime)
    # Once all items have ended, ONNX Runtime leaves the rest of its output unwritten.
    prompt = feed["x0"].shape[1]
    has_ended = np.logical_or.accumulate(want[:, prompt:] == PAD, 1)
    want[:, prompt:][has_ended] = PAD
    check(model, feed, [want])


def without_padding():
    return (np.arange(TOKENS) != PAD).astype(np.int32)


@pytest.mark.parametrize("seed", range(10))
def test_greedy_search(seed):
    draw = Draw(seed)
    penalty, _, first = draw.rules()
    inputs = [draw.prompt, *draw.lengths(), penalty, without_padding(), first]
    check_single_sequences(*search("GreedySearch", *inputs, **draw.attributes()))


def test_scores_beyond_the_vocabulary_are_padding():
    """ONNX Runtime allows for such padding only on GPUs, so it is given a mask instead."""
    inputs = [Draw(2).prompt, i32(12), None, None]
    want = run(*search("GreedySearch", *inputs, (np.arange(TOKENS) < 7).astype(np.int32)), engine=onnxruntime)
    check(*search("GreedySearch", *inputs, vocab_size=7), want)


@pytest.mark.parametrize("seed", range(10))
def test_sampling_draws_the_same_tokens_for_a_seed(seed):
    draw = Draw(seed)
    options = {
        "top_p": draw.pick(0.5, 0.9),
        "temperature": draw.pick(1.0, 2.0),
        "min_tokens_to_keep": draw.pick(1, 5),
    }
    inputs = [draw.prompt, *draw.lengths(), F32([1.2]), without_padding(), None, None, None, i32(seed)]
    check_single_sequences(*search("Sampling", *inputs, custom=seed % 2, **options))


def test_the_presence_penalty_lowers_the_scores_of_the_marked_tokens():
    present = (np.arange(TOKENS) % 2).astype(np.int32)[None]
    plain, lowered = (
        run(
            *search(
                "Sampling",
                i32([1, 2]),
                i32(3),
                *[None] * 5,
                present,
                outputs=2,
                top_p=1.0,
                presence_penalty=penalty,
            )
        )[1]
        for penalty in (0.0, 3.0)
    )
    assert_same(lowered, plain - 3 * present.astype(F32))


def test_one_session_searches_with_any_sizes():
    model, feed = search(
        "BeamSearch", i32([1, 2]), i32(6), i32(0), i32(2), i32(1), F32([1]), F32([1]), outputs=2
    )
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.Clear()
    ours, theirs = session(model), session(model, engine=onnxruntime)
    for seed in range(4):
        feed |= {"x0": Draw(seed).prompt[:, seed % 2 :], "x1": i32(7 + seed), "x3": i32(4 - seed)}
        assert_same(ours.run(None, feed), theirs.run(None, feed))


def endless(length):
    """A search that cannot end early, since it has no end token."""
    graphs = encoder_and_decoder(False, False)
    return search("BeamSearch", i32([1, 2]), i32(length), None, i32(64), i32(1), eos_token_id=-1, **graphs)


@pytest.mark.parametrize(
    ("length", "limit", "message"),
    [
        (20_000, {"timeout": 0.2}, "deadline"),
        (20_000, {"memory_limit": 1 << 20}, "memory"),
        (900, {"memory_limit": 1 << 20}, "memory"),
    ],
)
def test_a_search_keeps_to_the_limits_of_its_run(length, limit, message):
    model, feed = endless(length)
    vars(options := sardonyx.RunOptions()).update(limit)
    with pytest.raises(SardonyxError, match=message):
        session(model).run(None, feed, options)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (search("GreedySearch", i32([1, 2]), i32(2)), "max_length must exceed"),
        (search("GreedySearch", i32([1, 2]), i32(4), None, None, i32(1, 1)), "`vocab_mask` must have"),
        (search("GreedySearch", i32([1, 2]), i32(4), vocab_size=99), "80 scores for 99 tokens"),
        (search("GreedySearch", i32([1, 999]), i32(4)), "999"),
        (search("GreedySearch", i32([1, 2]), i32(4), model_type=1), "`encoder` is missing"),
        (search("BeamSearch", i32([1, 2]), i32(4), None, i32(2), i32(3)), "from 1 to num_beams"),
        (search("BeamSearch", i32([1, 2]), i32(4), None, i32(1 << 30), i32(1)), "cannot exceed 128"),
        (node("NGramRepeatBlock", ints([7, 7]), normal(1, 5), ngram_size=1), "token 7 is outside"),
        (
            node("BifurcationDetector", ints(1, 2), ints(1), ints(-1), ints(1), outputs=2),
            "one more predicted",
        ),
    ],
)
def test_errors(case, message):
    with pytest.raises(SardonyxError, match=message):
        run(*case)


@pytest.mark.parametrize("size", [1, 2, 3, 12])
def test_blocking_repeats(size):
    check(
        *node(
            "NGramRepeatBlock", np.random.default_rng(0).integers(0, 3, (4, 9)), normal(4, 5), ngram_size=size
        )
    )


@pytest.mark.parametrize("seed", range(12))
def test_bifurcation(seed):
    random = np.random.default_rng(seed)
    source, start = random.integers(0, 4, 9), random.integers(10)
    predicted = np.append(source[start:], 2) + (random.random(10 - start) < 0.2) if seed % 3 else None
    inputs = [source, random.integers(0, 4, 3), ints(start), predicted]
    check(*node("BifurcationDetector", *inputs, outputs=2, min_ngram_size=1 + seed % 2))
