"""Building small models, running them in every way that Sardonyx can, and comparing results."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, parser

import sardonyx

WAYS = ["concrete", "symbolic", "folded"]


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def declare(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def make_model(nodes, inputs, outputs, weights=None, opset=21, functions=()):
    """A model from nodes, example inputs by name, output names and constants by name."""
    graph = helper.make_graph(
        nodes,
        "test",
        [declare(name, np.asarray(array)) for name, array in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (weights or {}).items()],
    )
    opsets = {node.domain: 3 if node.domain == "ai.onnx.ml" else 1 for node in nodes} | {"": opset}
    imports = [helper.make_opsetid(*item) for item in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10, functions=functions)


def build(text, opset=17, dtype=np.float32, **shapes):
    """A model with random weights of these shapes, or with these arrays."""
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> g {text}')
    for seed, (name, shape) in enumerate(shapes.items(), 1):
        weight = shape if isinstance(shape, np.ndarray) else normal(*shape, seed=seed) / 8
        model.graph.initializer.append(numpy_helper.from_array(weight.astype(dtype), name))
    return model


def one_node(op_type, *inputs, outputs=1, opset=21, constant=(), domain="", **attributes):
    """A model of one node, and its feed. `None` skips an input; those at positions `constant` are weights."""
    given = {f"x{index}": np.asarray(x) for index, x in enumerate(inputs) if x is not None}
    names = [f"x{index}" if x is not None else "" for index, x in enumerate(inputs)]
    results = [f"y{index}" for index in range(outputs)]
    weights = {name: given.pop(name) for index in constant if (name := f"x{index}") in given}
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    return make_model([node], given, results, weights, opset), given


def ml(op_type, *inputs, **options):
    return one_node(op_type, *inputs, domain="ai.onnx.ml", **options)


def body(nodes, inputs, outputs):
    """A subgraph whose inputs and outputs have only names."""
    declared = [[onnx.ValueInfoProto(name=name) for name in names] for names in (inputs, outputs)]
    return helper.make_graph(nodes, "body", *declared)


def session(model, optimize=True, threads=0, engine=sardonyx):
    options = engine.SessionOptions()
    options.intra_op_num_threads = threads
    if not optimize:
        options.graph_optimization_level = engine.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return engine.InferenceSession(source, options)


def warnings_of(model):
    """The warnings that loading the model gives."""
    options, found = sardonyx.SessionOptions(), []
    options.context = sardonyx.Context()
    with options.context.diagnostics(found.append):
        sardonyx.InferenceSession(model.SerializeToString(), options)
    return [diagnostic for diagnostic in found if diagnostic.severity != "remark"]


def planned_operators(model):
    return session(model)._session.planned_operators()


def restated(model, feed, way):
    """The model and feed with every input size a symbol, or with every input tensor a constant."""
    model, feed = onnx.ModelProto.FromString(model.SerializeToString()), dict(feed)
    for declared in [x for x in model.graph.input if x.type.HasField("tensor_type") and x.name in feed]:
        if way == "symbolic":
            for axis, dim in enumerate(declared.type.tensor_type.shape.dim):
                dim.dim_param = f"{declared.name}_{axis}"
        elif way == "folded":
            model.graph.initializer.append(
                numpy_helper.from_array(np.asarray(feed.pop(declared.name)), declared.name)
            )
            model.graph.input.remove(declared)
    return model, feed


def run(model, feed, way="concrete", **options):
    model, feed = restated(model, feed, way)
    return session(model, **options).run(None, feed)


def assert_same(got, want, rtol=1e-4, atol=1e-5):
    """Floats must be close; types, shapes and everything else equal."""
    if isinstance(want, list | tuple):
        assert len(got) == len(want)
        for one, other in zip(got, want, strict=True):
            assert_same(one, other, rtol, atol)
    elif isinstance(want, dict):
        assert list(got) == list(want)
        assert_same(np.array(list(got.values())), np.array(list(want.values())), rtol, atol)
    elif want is None:
        assert got is None
    elif (want := np.asarray(want)).dtype.kind in "OSU":
        assert (got.shape, got.tolist()) == (want.shape, want.tolist())
    else:
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "iub":
            np.testing.assert_array_equal(got, want)
        else:
            wide = np.complex128 if want.dtype.kind == "c" else np.float64
            np.testing.assert_allclose(got.astype(wide), want.astype(wide), rtol=rtol, atol=atol)


def check(model, feed, want=None, rtol=1e-4, atol=1e-5):
    """Every way of running the model gives `want`, by default what ONNX Runtime gives unoptimised."""
    if want is None:
        want = run(model, feed, optimize=False, engine=onnxruntime)
    assert_same(run(model, feed, optimize=False), want, rtol, atol)
    for way in WAYS:
        assert_same(run(model, feed, way), want, rtol, atol)
