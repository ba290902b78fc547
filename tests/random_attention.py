"""Nodes of the com.microsoft attention operators with random options, compared with ONNX Runtime.

`python tests/random_attention.py FIRST LAST` tries that range of seeds, and lists those that fail.
"""

import random
import sys

import numpy as np
import onnxruntime
from onnx import TensorProto
from support import WAYS, assert_same, one_node, run, session

F32, I32 = np.float32, np.int32


class Case:
    """One node that ONNX Runtime runs. Each `make_` method is an operator."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.attributes = {}
        # Parts of outputs that may hold anything, as an output's number and an index.
        self.unspecified = []
        self.batch, self.heads, self.tokens = self.pick(1, 2, 3), self.pick(1, 2, 3), self.pick(1, 1, 2, 5)
        makers = [name for name in dir(self) if name.startswith("make_")]
        getattr(self, self.pick(*makers, *["make_grouped_query"] * 4, "make_multi_head"))()

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability=0.35):
        return self.random.random() < probability

    def maybe(self, value, probability=0.35):
        return value if self.chance(probability) else None

    def options(self, **choices):
        """Gives some of these attributes one of their values."""
        self.attributes |= {name: self.pick(*values) for name, values in choices.items() if self.chance()}

    def normal(self, *shape):
        return self.numbers.standard_normal(shape).astype(F32)

    def integers(self, low, high, *shape, dtype=I32):
        """Both bounds can occur."""
        return self.numbers.integers(low, high, shape, endpoint=True).astype(dtype)

    def node(self, op_type, *inputs, outputs=1):
        attributes = {"domain": "com.microsoft", "outputs": outputs, **self.attributes}
        self.model, self.feed = one_node(op_type, *inputs, **attributes)
        for scores in self.model.graph.output[3:]:
            scores.type.tensor_type.elem_type = TensorProto.FLOAT

    def score_bias(self, keys):
        return self.maybe(self.normal(self.pick(1, self.batch), self.pick(1, self.heads), self.tokens, keys))

    def tables(self, pairs):
        angles = self.normal(64, pairs)
        return [np.cos(angles), np.sin(angles)]

    def padding(self, keys, *forms):
        """A mask in which each query sees the first key. Adding -10000 to all of a row would blur its scores."""
        batch, ends = self.batch, self.integers(1, keys + 1, self.batch)
        match self.pick(None, *forms):
            case "ends":
                return ends
            case "starts":
                causal = self.attributes.get("unidirectional")
                return np.concatenate(
                    [ends, self.integers(0, 0 if causal else keys, batch) % np.minimum(ends, keys)]
                ).astype(I32)
            case "offsets":
                offsets = [np.arange(batch + 1) * count for count in (self.tokens, keys)]
                return np.concatenate([ends, *offsets]).astype(I32)
            case "keys" | "pairs" as form:
                mask = self.integers(0, 1, batch, *[self.tokens] * (form == "pairs"), keys)
                mask[..., 0] = 1
                return mask
        return None

    def masking(self):
        self.attributes["num_heads"] = self.heads
        self.options(scale=[0.0, 0.4], mask_filter_value=[-3.0, -1e9], unidirectional=[0, 1, 1, 1])

    def make_attention(self):
        self.masking()
        past, widths = self.maybe(self.pick(0, 1, 4)), [4 * self.heads] * 3
        if past is None and self.chance():
            widths[2] = 6 * self.heads
            self.attributes["qkv_hidden_sizes"] = widths
        keys = self.tokens + (past or 0)
        self.node(
            "Attention",
            self.normal(self.batch, self.tokens, 7),
            self.normal(7, sum(widths)) / 2,
            self.normal(sum(widths)),
            self.padding(keys, "ends", "starts", "offsets", "keys", "pairs"),
            None if past is None else self.normal(2, self.batch, self.heads, past, 4),
            self.score_bias(keys) if past is None else None,
            outputs=1 if past is None else 2,
        )

    def make_quantized_attention(self):
        self.masking()
        past, width, dtype = self.maybe(3), 12 * self.heads, self.pick(np.uint8, np.int8)
        # Small weights, since ONNX Runtime's sums of large ones saturate on some processors.
        low, columns = -60 * (dtype == np.int8), self.pick([], [width])
        self.node(
            "QAttention",
            self.integers(0, 255, self.batch, self.tokens, 7, dtype=np.uint8),
            self.integers(low, 60, 7, width, dtype=dtype),
            self.normal(width),
            F32(0.01),
            self.integers(1, 5, *columns, dtype=F32) / F32(500),
            self.padding(self.tokens + (past or 0), "ends", "starts", "keys", "pairs"),
            self.maybe(np.uint8(120), 0.7),
            self.maybe(self.integers(0, 30, *columns, dtype=dtype), 0.7),
            past and self.normal(2, self.batch, self.heads, past, 4),
            outputs=2 if past else 1,
        )

    def make_multi_head(self):
        self.masking()
        batch, heads, tokens = self.batch, self.heads, self.tokens
        form = self.pick("plain", "plain", "projected", "past", "buffer")
        new = self.pick(tokens, 1, 3, 7) if form != "buffer" else tokens
        past, value_size = (
            self.pick(0, 2, 4) * (form in ("past", "buffer")),
            self.pick(4, 6) if form == "plain" else 4,
        )
        shapes = [
            (batch, heads, new, size) if form == "projected" else (batch, new, heads * size)
            for size in (4, value_size)
        ]
        rows = {"past": past, "buffer": 10}.get(form)
        self.node(
            "MultiHeadAttention",
            self.normal(batch, tokens, heads * 4),
            *[self.normal(*shape) for shape in shapes],
            self.maybe(self.normal(heads * (8 + value_size))),
            self.padding(past + new, "ends", "offsets", "keys", "pairs"),
            self.score_bias(past + new),
            *[None if rows is None else self.normal(batch, heads, rows, 4) for _ in range(2)],
            np.array([past], I32) if form == "buffer" else None,
            outputs=self.pick(3, 4) if rows is not None else self.pick(1, 1, 3, 4),
        )

    def make_beam_step(self):
        """One token's attention to buffers of a fixed length, whose rows other beams may have written."""
        beams, past, self.tokens = self.pick(1, 2, 3), self.pick(0, 1, 5), 1
        items, self.batch = self.batch, self.batch * beams
        self.attributes["num_heads"] = self.heads
        self.options(scale=[0.4])
        new = [self.normal(self.batch, 1, self.heads * 4) for _ in range(3)]
        buffers = [*(self.normal(self.batch, self.heads, 8, 4) for _ in range(2)), np.array([past], I32)]
        indirection = self.integers(0, beams - 1, items, beams, 8) if beams > 1 or self.chance() else None
        bias, score_bias = self.maybe(self.normal(self.heads * 12)), self.score_bias(past + 1)
        if score_bias is not None and beams > 1:
            # ONNX Runtime takes a beam's bias from the row of its item's number.
            score_bias = score_bias[:1]
        mask = self.padding(past + 1, "keys")
        if self.chance(0.5):
            return self.node(
                "MultiHeadAttention", *new, bias, mask, score_bias, *buffers, indirection, outputs=3
            )
        self.attributes |= {"past_present_share_buffer": 1, "output_qk": self.pick(0, 1)}
        inputs = [*new, mask, score_bias, *buffers, np.array([beams], I32), indirection, bias]
        return self.node("DecoderMaskedMultiHeadAttention", *inputs, outputs=3 + self.attributes["output_qk"])

    def make_cross_step(self):
        self.tokens, self.attributes["num_heads"] = 1, self.heads
        self.options(scale=[0.4], mask_filter_value=[-3.0])
        query, bias = self.normal(self.batch, 1, self.heads * 4), self.maybe(self.normal(self.heads * 12))
        source = [self.normal(self.batch, self.heads, 6, 4) for _ in range(2)]
        self.node(
            "DecoderMaskedMultiHeadAttention", query, *source, self.padding(6, "keys"), *[None] * 6, bias
        )

    def groups(self, new):
        """Sets the heads, and gives the key heads, and the queries, keys and values."""
        key_heads, self.heads = self.heads, self.heads * self.pick(1, 2)
        self.attributes |= {"num_heads": self.heads, "kv_num_heads": key_heads}
        self.options(scale=[0.0, 0.4], do_rotary=[0, 1, 1, 1], rotary_interleaved=[0, 1])
        operands = [self.normal(self.batch, self.tokens, self.heads * 32)]
        operands += [self.normal(self.batch, new, key_heads * 32) for _ in range(2)]
        return key_heads, [np.concatenate(operands, 2), None, None] if new and self.chance() else operands

    def lengths(self, step):
        """Each item's tokens after the step, how many of them are new, and the total length."""
        tokens = self.tokens
        if step == "prompt":
            lengths = np.append(self.integers(1, tokens, self.batch - 1), tokens).astype(I32)
            return lengths, lengths, tokens
        if step == "next" and tokens > 1:
            self.batch = 1
        counts = self.integers(0 if step == "chunk" else tokens, tokens, self.batch)
        earlier = self.integers(1, 12, self.batch)
        return earlier + counts, counts, int(earlier.max()) + tokens

    def quantization(self, key_heads, rows):
        """The caches and their scales."""
        shape = (self.batch, key_heads, rows)
        if self.chance(0.8):
            return [self.normal(*shape, 32) for _ in range(2)], [None, None]
        bits, kind = self.pick(4, 8), self.pick("PER_TENSOR", "PER_CHANNEL")
        self.attributes |= {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
        # With powers of two, dividing by a scale and multiplying by its inverse round alike.
        sizes = [1] if kind == "PER_TENSOR" else [1, key_heads, 1, 32]
        scales = [2 ** -self.integers(bits - 3, bits - 2, *sizes, dtype=F32) for _ in range(2)]
        codes = [self.integers(0, 255, *shape, 4 * bits, dtype=np.uint8) for _ in range(2)]
        return [part.view(np.int8) if bits == 8 else part for part in codes], scales

    def make_grouped_query(self):
        step, tokens = self.pick("prompt", "prompt", "next", "next", "chunk"), self.tokens
        cache = self.pick("growing", "growing", "fixed", "window", *["shared"] * (step != "chunk"))
        lengths, counts, total = self.lengths(step)
        key_heads, operands = self.groups(0 if cache == "shared" else tokens)
        self.options(softcap=[0.0, 2.0], smooth_softmax=[0, 1], local_window_size=[-1, 1, 3])
        rows = {"growing": total - tokens, "shared": total + self.pick(0, 2)}.get(cache, total + 2)
        if cache == "window":
            window = self.pick(1, 2, 4)
            self.attributes |= {"sliding_window_cache": 1, "local_window_size": window}
            rows = window + self.pick(0, 1, 3)
            if step == "prompt":
                lengths[:] = tokens
            kept = np.where(lengths <= rows, lengths, window + (lengths - window) % (rows - window + 1))
            self.unspecified += [
                (side, np.s_[item, :, end:]) for side in (1, 2) for item, end in enumerate(kept)
            ]
        elif step == "chunk":
            self.unspecified += [
                (side, np.s_[item, :, end:]) for side in (1, 2) for item, end in enumerate(lengths)
            ]
        elif self.attributes.get("local_window_size", -1) < 0 and self.chance(0.6):
            self.attributes["causal"] = 0
        if step == "chunk":
            self.unspecified += [(0, np.s_[item, count:]) for item, count in enumerate(counts)]
        caches, scales = self.quantization(key_heads, rows)
        if step == "prompt" and self.attributes.get("local_window_size", -1) > 0:
            # ONNX Runtime's kernels differ among themselves on the window of a query that is padding.
            self.unspecified += [(0, np.s_[item, length:]) for item, length in enumerate(lengths)]
        if not rows and scales[0] is None and self.chance(0.5):
            caches = [None, None]
        if not self.unspecified and scales[0] is None and self.chance(0.2):
            self.attributes["qk_output"] = self.pick(1, 2)
        tables = self.tables(self.pick(8, 16)) if self.attributes.get("do_rotary") else [None, None]
        self.node(
            "GroupQueryAttention",
            *operands,
            *caches,
            lengths - 1,
            I32(total),
            *tables,
            self.maybe(self.integers(0, 50, self.batch, tokens, dtype=np.int64)),
            self.score_bias(total),
            self.maybe(self.normal(self.heads)),
            *scales,
            None,
            None,
            counts if step == "chunk" else None,
            outputs=3 + ("qk_output" in self.attributes),
        )

    def make_sparse(self):
        is_prompt = self.chance(0.5)
        self.tokens = self.pick(5, 40) if is_prompt else 1
        key_heads, operands = self.groups(self.tokens)
        # ONNX Runtime reads the wrong rows if the items differ in length.
        lengths = np.full(self.batch, self.tokens if is_prompt else self.random.randint(2, 60), I32)
        layouts = np.tril(self.integers(0, 1, self.pick(1, self.heads), 4, 4)) | np.eye(4, dtype=I32)
        starts = np.pad(layouts.sum(2).cumsum(1), [(0, 0), (1, 0)]).astype(I32)
        columns = np.full((len(layouts), starts.max()), -1, I32)
        for row, layout in zip(columns, layouts, strict=True):
            row[: layout.sum()] = layout.nonzero()[1]
        self.attributes["sparse_block_size"] = 16
        caches = [self.normal(self.batch, key_heads, 64, 32) for _ in range(2)]
        tables = self.tables(16) if self.attributes.get("do_rotary") else []
        self.node(
            "SparseAttention", *operands, *caches, starts, columns, lengths.max(), lengths, *tables, outputs=3
        )

    def rotated(self):
        """An input of either rank, and the pairs that turn in each head."""
        self.options(interleaved=[0, 1], is_packed_batching=[0, 1], scale=[0.5], rotary_embedding_dim=[0, 12])
        self.attributes["num_heads"] = self.heads
        shape = self.pick((self.tokens, self.heads * 16), (self.heads, self.tokens, 16))
        return self.normal(self.batch, *shape), (self.attributes.get("rotary_embedding_dim") or 16) // 2

    def make_rotary(self):
        x, pairs = self.rotated()
        if pairs == 8 and self.chance():
            del self.attributes["num_heads"]
        positions = self.integers(0, 50, *self.pick([1], [self.batch, self.tokens]), dtype=np.int64)
        self.node("RotaryEmbedding", x, positions, *self.tables(pairs))

    def make_multimodal_rotary(self):
        x, pairs = self.rotated()
        later = [self.pick(0, 1, 2, 3) for _ in range(2)]
        self.attributes["mrope_section"] = [pairs - sum(later), *later]
        self.options(mrope_layout=[0, 1, 1])
        positions = self.integers(0, 50, 3, self.batch, self.tokens, dtype=np.int64)
        self.node("MRotaryEmbedding", x, positions, *self.tables(pairs))

    def expected(self):
        reference = session(self.model, optimize=False, threads=1, engine=onnxruntime)
        if self.model.graph.node[0].op_type != "SparseAttention":
            return reference.run(None, self.feed)
        # ONNX Runtime insists that this operator's caches are updated in place.
        binding = reference.io_binding()
        values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x.copy()) for name, x in self.feed.items()}
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        binding.bind_output("y0")
        binding.bind_ortvalue_output("y1", values["x3"])
        binding.bind_ortvalue_output("y2", values["x4"])
        reference.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()

    def specified(self, outputs):
        outputs = [output.copy() for output in outputs]
        for output, index in self.unspecified:
            outputs[output][index] = 0
        return outputs

    def __str__(self):
        inputs = {name: x.tolist() if x.size < 9 else x.shape for name, x in self.feed.items()}
        return f"{self.model.graph.node[0].op_type} {self.attributes} {inputs}"


def compare(seed):
    case = Case(seed)
    try:
        want = case.specified(case.expected())
        for way, optimize in [("concrete", False), *((way, True) for way in WAYS)]:
            assert_same(
                case.specified(run(case.model, case.feed, way, optimize=optimize, threads=1)), want, atol=1e-4
            )
    except Exception as error:
        raise AssertionError(f"seed {seed} fails: {case}") from error


if __name__ == "__main__":
    failures = 0
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            compare(seed)
        except AssertionError as failure:
            failures += 1
            print(failure, "\n   ", " ".join(str(failure.__cause__).split())[:300])
    sys.exit(failures > 0)
