"""Finding every problem of a model. Run this file to write the table of attributes anew."""

import json
from collections import defaultdict
from pathlib import Path

import onnx
import pytest
from onnx import parser
from onnxruntime.capi._pybind_state import get_all_operator_schema
from test_cli import command

from sardonyx.checker import ValidationError, check_model

TABLE = Path(__file__).parents[1] / "crates/sardonyx/src/tools/attributes.txt"


def published_attributes():
    """A line for each operator, with each opset that changed it, and its attributes where those changed."""
    operators = defaultdict(dict)
    for schema in [*get_all_operator_schema(), *onnx.defs.get_all_schemas_with_history()]:
        if schema.domain == "com.ms.internal.nhwc":  # only ever made in memory, for other providers
            continue
        name = f"{schema.domain}.{schema.name}".lstrip(".")
        operators[name][schema.since_version] = ",".join(sorted(schema.attributes))
    lines = []
    for name, versions in sorted(operators.items()):
        words, previous = [name], ""
        for since, attributes in sorted(versions.items()):
            words.append(str(since) if attributes == previous else f"{since}:{attributes}")
            previous = attributes
        lines.append(" ".join(words) + "\n")
    return "".join(lines)


def parse(text):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "own" : 1]> {text}')


def problems(folder, text, status):
    onnx.save(parse(text), path := folder / "model.onnx")
    found = json.loads(command("check", path, "--json", status=status).stdout)["problems"]
    return [(x["severity"], x["node"], [attribute for _, attribute in x["subgraphs"]]) for x in found]


def test_the_table_of_attributes_is_that_of_onnx_and_onnx_runtime():
    assert TABLE.read_text() == published_attributes()


def test_every_fault_of_a_loop_body_is_found_once(tmp_path):
    text = """g (float[2, 3] x, int64 n) => (float[2, 3] y) {
        y = Loop(n, , x) <body = b (int64 i, bool c, float[2, 3] s) => (bool c, float[2, 3] next) {
            first = MatMul(s, s)
            after = Relu(first)
            second = Add(s, i)
            twice = Neg(s)
            twice = Abs(s)
            next = Add(after, second)
        }>
    }"""
    assert problems(tmp_path, text, 1) == [("error", name, ["body"]) for name in ["twice", "first", "second"]]


def test_a_faulty_branch_warns_and_what_follows_it_is_still_checked(tmp_path):
    text = """g (float[2, 3] x, bool c) => (float[2, 3] y) {
        z = If(c) <
            then_branch = t () => (float[2, 3] b) { a = MatMul(x, x) b = Add(x, c) },
            else_branch = e () => (float[2, 3] d) { d = Neg(x) }>
        y = MatMul(z, x)
    }"""
    warnings = [("warning", name, ["then_branch"]) for name in "ab"]
    assert problems(tmp_path, text, 1) == [*warnings, ("error", "y", [])]


def test_every_fault_of_a_function_is_found(tmp_path):
    text = """g (float[2, 3] x) => (float[2, 3] y) { y = own.F(x) }
        <domain: "own", opset_import: ["" : 21]>
        F (p) => (q) { a = MatMul(p, p) b = Transpose <perm = [0]> (p) q = Add(a, b) }"""
    assert problems(tmp_path, text, 1) == [("error", "y/a", []), ("error", "y/b", [])]


def test_attributes_that_the_opset_or_function_lacks_warn(tmp_path):
    text = """g (float[2, 3] x) => (float[2, 3] y) {
            a = LeakyRelu <alpah = 0.5, __note = 1> (x)
            b = ReduceMax <axes = [0], keepdims = 1> (a)
            y = own.F <scale = 2.0, shift = 1.0> (a)
        }
        <domain: "own", opset_import: ["" : 21]> F <scale> (p) => (q) { q = Neg <loud = 1> (p) }"""
    assert problems(tmp_path, text, 0) == [("warning", name, []) for name in "abyq"]
    with pytest.raises(ValidationError, match="no attribute `alpah`.*\n.*its attributes are `alpha`"):
        check_model(parse(text), full_check=True)


@pytest.mark.parametrize("checker", [check_model, onnx.checker.check_model])
def test_a_function_may_import_another_opset_only_if_its_operators_are_the_same(checker):
    text = """g (float[2] x) => (float[2] y) { y = own.F(x) }
        <domain: "own", opset_import: ["" : %d]> F (p) => (q) { q = Relu(p) }"""
    checker(parse(text % 14))
    checker(parse(text % 13), skip_opset_compatibility_check=True)
    with pytest.raises((ValidationError, onnx.checker.ValidationError)):
        checker(parse(text % 13))


if __name__ == "__main__":
    TABLE.write_text(published_attributes())
