"""`optimize` gives a standard model with fewer nodes, which ONNX Runtime runs to the same outputs."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import real_models
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node
from support import assert_same, ints, make_model, normal, restated, run
from test_cli import command

import sardonyx
from sardonyx.models import optimize

X = normal(2, 3, 4)


def reference(model, feed):
    return run(model, feed, optimize=False, engine=onnxruntime)


def optimized(nodes, feed, weights=None, outputs=("y",), way="concrete", **options):
    """The operators that remain, once the result is seen to be valid and equivalent."""
    model, feed = restated(make_model(nodes, feed, outputs, weights, **options), feed, way)
    want = reference(model, feed)
    for output, array in zip(model.graph.output, want, strict=True):
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        output.CopyFrom(helper.make_tensor_value_info(output.name, code, [None] * array.ndim))
    result = optimize(model)
    onnx.checker.check_model(result, full_check=True)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    assert_same(reference(result, feed), want)
    assert_same(run(result, feed), want)
    return [each.op_type for each in result.graph.node]


def branch(*nodes):
    output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    return helper.make_graph(nodes, "branch", [], [output])


def test_constants_fold_and_dead_and_repeated_nodes_go():
    nodes = [
        node("Sqrt", ["c"], ["root"]),
        node("Add", ["x", "root"], ["a"]),
        node("Add", ["x", "root"], ["b"]),
        node("Exp", ["a"], ["dead"]),
        node("Mul", ["a", "b"], ["product"]),
        node("Dropout", ["product"], ["y"]),
    ]
    assert optimized(nodes, {"x": X}, {"c": np.float32(4)}) == ["Add", "Mul"]


def test_outputs_that_are_inputs_constants_or_equal_keep_their_names():
    nodes = [node("Identity", ["x"], ["a"]), node("Shape", ["x"], ["b"])]
    nodes += [node("Neg", ["x"], ["c"]), node("Neg", ["x"], ["d"])]
    assert sorted(optimized(nodes, {"x": X}, outputs="abcd")) == ["Identity", "Identity", "Neg"]


def test_shape_arithmetic_becomes_a_constant_target():
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Slice", ["shape", "zero", "two"], ["front"]),
        node("Slice", ["shape", "two", "three"], ["last"]),
        node("Concat", ["front", "last", "one"], ["target"], axis=0),
        node("Reshape", ["x", "target"], ["y"], allowzero=1),
    ]
    weights = {"zero": ints(0), "one": ints(1), "two": ints(2), "three": ints(3)}
    assert optimized(nodes, {"x": X}, weights, way="symbolic") == ["Reshape"]


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("bias", [[], ["b"]])
def test_batch_norm_and_channel_constants_fold_into_the_filter(operator, bias):
    nodes = [
        node(operator, ["x", "w", *bias], ["c"]),
        node("BatchNormalization", ["c", "s", "b", "m", "v"], ["n"], epsilon=0.1),
        node("Mul", ["k", "n"], ["scaled"]),
        node("Add", ["scaled", "k"], ["y"]),
    ]
    weights = {name: normal(3, seed=seed) ** 2 for seed, name in enumerate("sbmv")}
    weights |= {"w": normal(3, 3, 2), "k": normal(3, 1)}
    assert optimized(nodes, {"x": X}, weights, way="symbolic", opset=11) == [operator]


def test_a_constant_along_another_axis_does_not_fold_into_the_filter():
    nodes = [node("Conv", ["x", "w"], ["c"]), node("Add", ["c", "k"], ["y"])]
    assert optimized(nodes, {"x": X}, {"w": normal(3, 3, 2), "k": normal(3)}) == ["Conv", "Add"]


@pytest.mark.parametrize(("mode", "left"), [("constant", ["Conv"]), ("edge", ["Pad", "Conv"])])
def test_only_zero_padding_joins_a_convolution(mode, left):
    nodes = [node("Pad", ["x", "p"], ["a"], mode=mode), node("Conv", ["a", "w"], ["y"], pads=[1, 0])]
    assert optimized(nodes, {"x": X}, {"w": normal(3, 3, 2), "p": ints(0, 0, 1, 0, 0, 2)}) == left


@pytest.mark.parametrize(("opset", "count"), [(16, 9), (17, 1)])
def test_fusion_uses_only_operators_of_the_models_opset(opset, count):
    nodes = [
        node("ReduceMean", ["x"], ["mean"], axes=[-1]),
        node("Sub", ["x", "mean"], ["centred"]),
        node("Pow", ["centred", "two"], ["square"]),
        node("ReduceMean", ["square"], ["variance"], axes=[-1]),
        node("Add", ["variance", "epsilon"], ["padded"]),
        node("Sqrt", ["padded"], ["deviation"]),
        node("Div", ["centred", "deviation"], ["unit"]),
        node("Mul", ["unit", "scale"], ["scaled"]),
        node("Add", ["scaled", "bias"], ["y"]),
    ]
    weights = {
        "two": np.float32(2),
        "epsilon": np.float32(0.1),
        "scale": normal(4),
        "bias": normal(4, seed=1),
    }
    assert len(optimized(nodes, {"x": X}, weights, opset=opset)) == count


def test_chains_of_movement_merge():
    nodes = [
        node("Slice", ["x", "one", "three", "one"], ["a"]),
        node("Slice", ["a", "one", "three", "last"], ["b"]),
        node("Concat", ["b", "b"], ["c"], axis=0),
        node("Concat", ["c", "b"], ["d"], axis=0),
        node("Unsqueeze", ["d", "one"], ["e"]),
        node("Unsqueeze", ["e", "three"], ["y"]),
    ]
    weights = {"one": ints(1), "three": ints(3), "last": ints(-1)}
    assert optimized(nodes, {"x": X}, weights, way="symbolic") == ["Slice", "Concat", "Unsqueeze"]


def test_functions_and_settled_branches_are_inlined():
    body = [node("Neg", ["p"], ["t"]), node("Exp", ["t"], ["q"])]
    function = helper.make_function("own", "F", ["p"], ["q"], body, [helper.make_opsetid("", 21)])
    taken, other = branch(node("Abs", ["b"], ["t"])), branch(node("Relu", ["b"], ["e"]))
    nodes = [node("F", ["x"], ["a"], domain="own"), node("F", ["a"], ["b"], domain="own")]
    nodes.append(node("If", ["yes"], ["y"], then_branch=taken, else_branch=other))
    left = optimized(nodes, {"x": X}, {"yes": np.True_}, functions=[function])
    assert left == ["Neg", "Exp", "Neg", "Exp", "Abs"]


@pytest.mark.parametrize("flag", [np.True_, np.False_])
def test_branches_read_folded_and_aliased_outer_values(flag):
    taken = branch(node("Neg", ["folded"], ["inner"]), node("Add", ["alias", "inner"], ["t"]))
    other = branch(node("Identity", ["folded"], ["e"]))
    nodes = [node("Exp", ["c"], ["folded"]), node("Identity", ["x"], ["alias"])]
    nodes.append(node("If", ["flag"], ["y"], then_branch=taken, else_branch=other))
    assert optimized(nodes, {"x": X, "flag": np.array(flag)}, {"c": X}) == ["If"]


def test_quantised_weights_and_large_fills_stay_compact():
    nodes = [
        node("DequantizeLinear", ["q", "s"], ["w"]),
        node("Transpose", ["w"], ["t"]),
        node("ConstantOfShape", ["big"], ["zeros"]),
        node("MatMul", ["x", "t"], ["y"]),
    ]
    weights = {"q": np.ones((2, 4), np.int8), "s": np.float32(0.5), "big": ints(1 << 20)}
    left = optimized(nodes, {"x": X}, weights, outputs=["y", "zeros"])
    assert left == ["DequantizeLinear", "Transpose", "ConstantOfShape", "MatMul"]


def test_a_default_that_a_run_may_replace_is_not_folded():
    model = make_model([node("Neg", ["x"], ["y"])], {"x": X}, ["y"])
    model.graph.initializer.append(numpy_helper.from_array(X, "x"))
    assert_same(run(optimize(model), {"x": X + 1}), [-(X + 1)])


def test_unregistered_operators_are_carried_only_on_request():
    own = node("Mystery", ["a"], ["b"], name="own", domain="acme", level=3)
    nodes = [node("Neg", ["c"], ["a"]), own, node("Relu", ["b"], ["y"])]
    model = make_model(nodes, {}, ["y"], {"c": X})
    with pytest.raises(sardonyx.errors.NotImplemented, match=r"acme\.Mystery"):
        optimize(model)
    assert list(optimize(model, context=sardonyx.Context(allow_unregistered=True)).graph.node) == nodes[1:]


def test_the_command_fixes_dimensions_keeps_metadata_and_reports(tmp_path):
    nodes = [node("Size", ["x"], ["n"]), node("Cast", ["n"], ["f"], to=1), node("Div", ["x", "f"], ["y"])]
    model, _ = restated(make_model(nodes, {"x": normal(5)}, ["y"]), {"x": normal(5)}, "symbolic")
    helper.set_model_props(model, {"labels": "a,b"})
    onnx.save(model, path := tmp_path / "model.onnx")
    assert "no dimension `x0`" in command("optimize", path, "-o", path, "-d", "x0=5", status=1).stderr
    report = json.loads(command("optimize", path, "-o", path, "-d", "x_0=5", "--json").stdout)
    assert (report["before"]["nodes"], report["after"]["operators"]) == (3, {"Div": 1})
    assert onnx.load(path).metadata_props == model.metadata_props
    assert_same(reference(onnx.load(path), {"x": normal(5)}), [normal(5) / 5])


def test_minilm_keeps_its_outputs():
    model = onnx.load(real_models.fetch("minilm"))
    result = optimize(model)
    onnx.checker.check_model(result)
    assert len(result.graph.node) <= 321  # of 637; onnxslim leaves 466
    ids = np.arange(100, 121).reshape(3, 7)
    feed = {"input_ids": ids, "attention_mask": (ids % 7 > 0).astype(np.int64), "token_type_ids": ids % 2}
    assert_same(reference(result, feed), reference(model, feed))
