"""The `com.microsoft.nchwc` domain: files that ONNX Runtime saves, here or on another kind of processor."""

from itertools import pairwise

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper, parser
from support import assert_same, check, make_model, normal, one_node, planned_operators, run, warnings_of

DOMAIN = "com.microsoft.nchwc"

NETWORKS = {
    "residual": (
        """a = Conv <pads = [1, 1, 1, 1]> (x, w0, b0) r = Relu(a)
        p = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (r)
        c = Conv <pads = [1, 1, 1, 1]> (p, w1) s = Add(c, p) t = Relu(s)
        d = Conv <group = 2> (t, w2) y = GlobalAveragePool(d)""",
        [(32, 3, 3, 3), (32, 32, 3, 3), (32, 16, 1, 1)],
    ),
    "padded channels": (
        """a = Conv(x, w0, b0) d = Conv <group = 20> (a, w1) h = HardSigmoid(d)
        c = Conv(h, w2) y = Transpose <perm = [0, 2, 3, 1]> (c)""",
        [(20, 3, 1, 1), (20, 1, 3, 3), (5, 20, 1, 1)],
    ),
    "broadcasting": (
        """a = Conv(x, w0, b0) m = GlobalMaxPool(a) g = Conv(m, w1) s = Add(a, g)
        t = Sigmoid(s) u = Mul(t, s) y = Conv(u, w2)""",
        [(32, 3, 3, 3), (32, 32, 1, 1), (16, 32, 1, 1)],
    ),
    "enlarging and joining": (
        """a = Conv(x, w0, b0) p = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (a) c = Conv(p, w1)
        scales = Constant <value_floats = [1.0, 1.0, 2.0, 2.0]> ()
        n = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (c, , scales)
        l = Resize <mode = "linear"> (c, , scales)
        k = Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (c, , scales)
        j = Concat <axis = 1> (a, n, l, k) y = Conv(j, w2)""",
        [(16, 3, 1, 1), (16, 16, 1, 1), (16, 64, 1, 1)],
    ),
}


def small(*shape):
    return normal(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


@pytest.mark.parametrize("sizes", ["2, 3, 8, 10", "n, 3, h, w"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_saved_network_runs_as_its_original_does(name, sizes, tmp_path):
    text, shapes = NETWORKS[name]
    header = f'<ir_version: 8, opset_import: ["" : 13]> g (float[{sizes}] x) => (float[?, ?, ?, ?] y)'
    original, feed = parser.parse_model(f"{header} {{ {text} }}"), {"x": normal(2, 3, 8, 10)}
    weights = {f"w{index}": small(*shape) for index, shape in enumerate(shapes)} | {
        "b0": normal(shapes[0][0])
    }
    original.graph.initializer.extend(numpy_helper.from_array(own, key) for key, own in weights.items())
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "saved.onnx"), 3
    want = onnxruntime.InferenceSession(original.SerializeToString(), options).run(None, feed)
    saved = onnx.load(options.optimized_model_filepath)
    assert any(node.domain == DOMAIN for node in saved.graph.node)
    check(saved, feed, want)
    assert not [operator for operator in planned_operators(saved) if "Reorder" in operator]


def blocked_filters(weights, block):
    """The filters padded to whole blocks and reordered, as on a processor with this block size."""
    inner = block if weights.shape[1] >= block else 1
    weights = np.pad(weights, [(0, -len(weights) % block), (0, -weights.shape[1] % inner), (0, 0), (0, 0)])
    split = weights.reshape(len(weights) // block, block, weights.shape[1] // inner, inner, -1)
    return split.transpose(0, 2, 4, 3, 1).reshape(weights.shape)


def chain(channels, block, spread=0.0):
    """A chain of convolutions through these channels: as ONNX Runtime would save it, and its feed and result."""
    feed, plain, nodes, filters, reordered = {"v0": normal(1, channels[0], 6, 7)}, [], [], {}, {}
    source = "v0"
    if channels[0] >= block:
        nodes.append(helper.make_node("ReorderInput", ["v0"], [source := "blocked"], domain=DOMAIN))
    for index, (before, after) in enumerate(pairwise(channels)):
        name, result = f"w{index}", f"v{index + 1}"
        filters[name] = small(after, before, 2, 2) * np.exp(spread * normal(after, 1, 1, 1))
        reordered[name] = blocked_filters(filters[name], block)
        plain.append(helper.make_node("Conv", [f"v{index}", name], [result]))
        nodes.append(helper.make_node("Conv", [source, name], [source := result], domain=DOMAIN))
    nodes.append(helper.make_node("ReorderOutput", [source], ["y"], domain=DOMAIN, channels=channels[-1]))
    want = run(make_model(plain, feed, [source], filters), feed, optimize=False, engine=onnxruntime)
    return make_model(nodes, feed, ["y"], reordered), feed, want


@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.parametrize(
    "channels",
    [(3, 32, 5), (8, 16, 32), (12, 32, 16), (3, 24, 32), (16, 28, 32), (20, 40, 30)],
    ids=["padded output", "eight inputs", "twelve inputs", "odd blocks", "zero filters", "padded input"],
)
def test_the_file_says_how_large_its_blocks_are(channels, block):
    model, feed, want = chain(channels, block)
    assert warnings_of(model) == []
    check(model, feed, want)


@pytest.mark.parametrize("block", [8, 16])
def test_filters_of_unequal_magnitudes_say_it_too(block):
    model, feed, want = chain((3, 64, 64, 32), block, spread=0.3)
    assert warnings_of(model) == []
    check(model, feed, want)


def test_a_file_that_does_not_say_is_read_as_onnx_runtime_reads_it_and_gets_a_warning():
    model, feed, _ = chain((3, 64, 64, 32), 16)
    [warning] = warnings_of(model)
    assert "blocks of 8 channels or 16" in warning.message
    check(model, feed)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_a_blocked_image_has_the_order_that_onnx_runtime_gives_it(channels_last):
    image = normal(2, 12, 5, 20)
    check(*one_node("ReorderInput", image, domain=DOMAIN, channels_last=channels_last))
    model, feed = one_node("ReorderOutput", normal(2, 32, 3, 5), domain=DOMAIN, channels=30)
    assert_same(run(model, feed), run(model, feed, engine=onnxruntime))
