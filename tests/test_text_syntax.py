"""ONNX's text syntax, beside the standard's own parser and printer."""

import io

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import assert_same, normal, one_node, session
from test_cli import command
from test_standard import CASES

from sardonyx import errors, models


def contents(message):
    """What a message means: its fields but for documentation, defaults and the encoding of tensors."""
    if isinstance(message, onnx.TensorProto):
        array = numpy_helper.to_array(message)
        return message.data_type, array.shape, repr(array.tolist())
    found = {}
    for field, value in message.ListFields():
        items = list(value) if field.is_repeated else [value]
        items = [contents(item) if field.message_type else repr(item) for item in items]
        if field.name == "initializer":
            items = [(tensor.name, item) for tensor, item in zip(value, items, strict=True)]
        is_default = not field.is_repeated and not field.message_type and not value
        is_dropped = field.name == "doc_string" or (field.name == "type" and items == [{}])
        if not is_dropped and (not is_default or field.containing_oneof):
            found[field.name] = items
    return found


BATCHES = 4


@pytest.mark.parametrize("batch", range(BATCHES))
def test_the_standards_models_survive_printing_and_either_parser(batch):
    for parameter in CASES[batch::BATCHES]:
        model = parameter.values[0].model
        text, want = models.to_text(model), contents(model)
        ours = onnx.load_from_string(models.from_text(text).SerializeToString())
        assert contents(ours) == want, parameter.id
        assert contents(onnx.parser.parse_model(text)) == want, parameter.id


def test_what_the_standard_prints_is_read():
    model, feed = one_node("Gemm", normal(2, 3), normal(4, 3), constant=[1], transB=1, alpha=0.5)
    parsed = models.from_text(onnx.printer.to_text(model))
    assert_same(
        session(onnx.load_from_string(parsed.SerializeToString())).run(None, feed),
        session(model).run(None, feed),
    )


def test_text_files_serve_wherever_models_do(tmp_path):
    model, feed = one_node("Add", normal(2, 400), normal(400), constant=[1])
    want = session(model).run(None, feed)
    models.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    (tmp_path / "elsewhere").mkdir()
    for path in [tmp_path / "beside.onnxtxt", tmp_path / "elsewhere" / "model.onnxtxt"]:
        command("optimize", tmp_path / "model.onnx", "-o", path)
        assert "valid" in command("check", path).stdout
        assert_same(session(path).run(None, feed), want, 0, 0)
        models.save(models.load(path), path)
        assert np.array_equal(numpy_helper.to_array(onnx.load(path).graph.initializer[0]), normal(400))


@pytest.mark.parametrize("format", ["protobuf", "onnxtxt"])
@pytest.mark.parametrize("name", ["model.onnx", "model.onnxtxt", None])
def test_a_given_format_counts_over_the_extension(name, format, tmp_path):
    model, _ = one_node("Relu", normal(2))
    models.save(model, file := tmp_path / name if name else io.BytesIO(), format)
    data = file.read_bytes() if name else file.getvalue()
    assert data.startswith(b"<") == (format == "onnxtxt")
    assert models.to_text(models.load(file if name else io.BytesIO(data), format)) == models.to_text(model)


def test_bad_text_is_located(tmp_path):
    (path := tmp_path / "model.onnxtxt").write_text("g (float x) => (y) {\n  y = Relu(x\n}")
    with pytest.raises(
        errors.InvalidProtobuf, match="model.onnxtxt: line 3, column 1: expected `,` or `\\)`"
    ):
        session(path)
