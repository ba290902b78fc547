"""Inspecting, checking, editing, saving and debugging models."""

import io
import json

import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node
from support import assert_same, make_model, normal, run
from test_cli import DIGITS, command

import sardonyx
from sardonyx.checker import ValidationError, check_model
from sardonyx.models import Model, Node, extract, load, save

X = normal(2, 3)


def saved(folder, nodes, weights=None, inputs=None):
    onnx.save(make_model(nodes, inputs or {"x": X}, ["y"], weights), path := folder / "model.onnx")
    return path


def outputs(model, **feed):
    return sardonyx.InferenceSession(model.SerializeToString()).run(None, feed)


def built():
    model = Model({"": 21})
    model.add_input("x", np.float32, ["batch", 3])
    model.set_initializer("w", normal(3, 2))
    model.add_node(Node("MatMul", ["x", "w"], ["h"]))
    model.add_node(Node("LeakyRelu", ["h"], ["y"], alpha=0.5))
    model.add_output("y", np.float32, ["batch", 2])
    return model


def test_inspect_counts_operators_and_weights(tmp_path):
    nodes = [node("Add", ["x", "w"], ["a"]), node("Add", ["a", "w"], ["y"])]
    path = saved(tmp_path, nodes, {"w": normal(3), "k": np.zeros(5, np.int8)})
    report = json.loads(command("inspect", path, "--json").stdout)
    assert (report["opsets"], report["operators"]) == ({"ai.onnx": 21}, {"Add": 2})
    assert report["inputs"] == [{"name": "x", "type": "float32[2, 3]", "dtype": "float32", "shape": [2, 3]}]
    assert {name: total["bytes"] for name, total in report["weights"].items()} == {"float32": 12, "int8": 5}
    assert "weights (17 B)" in command("inspect", path).stdout
    assert "  y = Add(a, w)\n" in command("inspect", path, "--graph").stdout


def test_check_lists_every_fault_once(tmp_path):
    faulty = node("MatMul", ["x", "x"], ["a"], name="product")
    faulty.metadata_props.add(key="pkg.torch.onnx.stack_trace", value='File "net.py", line 7, in forward')
    nodes = [faulty, node("Relu", ["a"], ["b"]), node("Neg", ["absent"], ["c"]), node("Neg", ["x"], ["b"])]
    path = saved(tmp_path, [*nodes, node("Mystery", ["x"], ["d"], domain="acme")])
    problems = json.loads(command("check", path, "--json", status=1).stdout)["problems"]
    errors = [problem for problem in problems if problem["severity"] == "error"]
    assert [error["node"] for error in errors] == [None, "b", "c", "product", None]
    assert errors[3]["source"] == "net.py:7"
    causes = ["acme.Mystery", "`b` is defined twice", "`absent`", "net.py:7", "output `y` is not defined"]
    with pytest.raises(ValidationError) as caught:
        check_model(onnx.load(path), check_custom_domain=True)
    assert all(cause in str(caught.value) for cause in causes)
    assert command("check", DIGITS / "digits.onnx").stdout.endswith("valid\n")


def test_check_model_passes_only_custom_domains_and_counts_warnings_in_a_full_check():
    check_model(custom := make_model([node("Mystery", ["x"], ["y"], domain="acme")], {"x": X}, ["y"]))
    with pytest.raises(ValidationError, match="`y` has no type"):
        check_model(custom, full_check=True)
    with pytest.raises(ValidationError, match="Mystery"):
        check_model(make_model([node("Mystery", ["x"], ["y"])], {"x": X}, ["y"]))


def test_a_built_model_is_standard_and_prints():
    onnx.checker.check_model(built().SerializeToString(), full_check=True)
    assert str(built()).endswith("  h = MatMul(x, w)\n  y = LeakyRelu(h, alpha=0.5)\n}")


def test_nodes_are_inserted_replaced_and_removed():
    model, h = built(), X @ normal(3, 2)
    model.replace_node(model.nodes[1], model.nodes[1].replace(op_type="Relu", alpha=None))
    model.add_node(negation := Node("Neg", ["h"], ["minus"]))
    model.replace_uses("h", "minus")
    model.tidy()
    assert [each.op_type for each in model.nodes] == ["MatMul", "Neg", "Relu"]
    assert_same(outputs(model, x=X), [np.maximum(-h, 0)])
    model.remove_node(negation)
    model.replace_uses("minus", "h")
    model.rename("x", "features")
    assert_same(outputs(model, features=X), [np.maximum(h, 0)])


def test_a_part_is_extracted_with_inferred_types():
    tail = extract(onnx.load_from_string(built().SerializeToString()), ["h"], ["y"])
    onnx.checker.check_model(tail, full_check=True)
    assert not tail.graph.initializer
    assert_same(run(tail, {"h": np.float32([[-2, 2]])}), [np.float32([[-1, 2]])])
    with pytest.raises(sardonyx.errors.InvalidArgument, match="also need `x`"):
        extract(built(), [], ["y"])


@pytest.mark.parametrize("one_file", [True, False])
def test_onnx_reads_saved_external_data(tmp_path, one_file):
    path = tmp_path / "model.onnx"
    save(built(), path, save_as_external_data=True, all_tensors_to_one_file=one_file, size_threshold=0)
    assert onnx.load(path, load_external_data=False).graph.initializer[0].external_data
    assert_same(onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[0]), normal(3, 2))
    with path.open("rb") as file:
        assert_same(load(file).initializer("w"), normal(3, 2))


def test_loading_and_saving_gives_the_same_bytes():
    save(load(DIGITS / "digits.onnx"), file := io.BytesIO())
    assert file.getvalue() == (DIGITS / "digits.onnx").read_bytes()


def test_run_fetches_verifies_and_stops_at_the_first_nan(tmp_path):
    nodes = [node("Neg", ["x"], ["a"]), node("Sqrt", ["a"], ["b"], name="root"), node("Exp", ["b"], ["y"])]
    path = saved(tmp_path, nodes, inputs={"x": normal(2)})
    result = command("run", path, "-i", "x=[-4,0]", "--fetch", "b", "--stop-at-nan", "--verify", "--json")
    assert json.loads(result.stdout)["outputs"][1]["data"] == [2, 0]
    assert "agree" in result.stderr
    assert "node `root` (Sqrt)" in command("run", path, "-i", "x=[4,0]", "--stop-at-nan", status=1).stderr
    assert "no value `c`" in command("run", path, "-i", "x=[4,0]", "--fetch", "c", status=1).stderr


def branching():
    branch = Model({})
    branch.add_node(Node("Neg", ["x"], ["inner"]))
    branch.add_output("inner", np.float32, [2, 3])
    model = Model({"": 21})
    model.add_input("x", np.float32, [2, 3])
    model.add_input("c", np.bool_, [])
    model.add_node(Node("If", ["c"], ["y"], then_branch=branch, else_branch=branch))
    model.add_output("y", np.float32, [2, 3])
    return model


def test_a_subgraph_is_edited_as_a_model():
    [choice] = (model := branching()).nodes
    branch = choice.subgraphs["then_branch"]
    branch.replace_node(branch.nodes[0], branch.nodes[0].replace(op_type="Abs"))
    model.replace_node(choice, choice.replace(then_branch=branch))
    onnx.checker.check_model(model.SerializeToString(), full_check=True)
    assert_same([outputs(model, x=X, c=np.array(c))[0] for c in (True, False)], [np.abs(X), -X])


def test_inputs_outputs_and_initializers_are_removed():
    model = built()
    model.remove_initializer("w")
    model.add_input("w", np.float32, [3, 2])
    model.remove_input("x")
    model.set_initializer("x", X)
    model.remove_output("y")
    model.add_output("h", np.float32)
    assert_same(outputs(model, w=normal(3, 2)), [X @ normal(3, 2)])
    with pytest.raises(sardonyx.errors.InvalidArgument, match="no input `x`"):
        model.remove_input("x")


def test_external_data_is_needed_only_if_it_is_to_be_loaded(tmp_path):
    path = tmp_path / "model.onnx"
    save(built(), path, save_as_external_data=True, location="weights", size_threshold=0)
    (tmp_path / "weights").unlink()
    with pytest.raises(sardonyx.errors.NoSuchFile, match="weights"):
        load(path)
    (tmp_path / "elsewhere").mkdir()
    save(bare := load(path, load_external_data=False), copy := tmp_path / "elsewhere" / "model.onnx")
    assert copy.read_bytes() == bare.SerializeToString() == path.read_bytes()


@pytest.mark.parametrize("convert", [False, True])
def test_tensors_in_attributes_become_external_on_request(tmp_path, convert):
    (model := built()).add_node(Node("Constant", [], ["k"], value=normal(500)))
    save(model, path := tmp_path / "model.onnx", save_as_external_data=True, convert_attribute=convert)
    assert (
        bool(onnx.load(path, load_external_data=False).graph.node[2].attribute[0].t.external_data) == convert
    )


@pytest.mark.parametrize(("name", "format"), [("model.json", None), ("model.onnx", "textproto")])
def test_text_formats_go_through_onnx(tmp_path, name, format):
    save(built(), tmp_path / name, format)
    assert "LeakyRelu" in (tmp_path / name).read_text()
    assert_same(outputs(load(tmp_path / name, format), x=X), outputs(built(), x=X))
