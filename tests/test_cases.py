"""Small models that each show a kind of fault reported against other runtimes; see each `case.json`."""

import json
from pathlib import Path

import onnx
import pytest
from support import assert_same, session

import sardonyx

CASES = {
    path.parent: json.loads(path.read_text())
    for path in sorted(Path(__file__).parent.glob("cases/*/case.json"))
}


def cases(*kinds):
    return [
        pytest.param(folder, spec, id=folder.name) for folder, spec in CASES.items() if spec["kind"] in kinds
    ]


def tensors(data_set, side):
    paths = sorted(data_set.glob(f"{side}_*.pb"), key=lambda path: (len(path.name), path))
    return [onnx.load_tensor(str(path)) for path in paths]


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(("folder", "spec"), cases("run", "shapes"))
def test_one_session_is_right_on_every_data_set(folder, spec, optimize):
    loaded = session(folder / "model.onnx", optimize)
    data_sets = sorted(folder.glob("test_data_set_*"))
    assert data_sets
    for data_set in data_sets:
        feed = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors(data_set, "input")}
        want = [onnx.numpy_helper.to_array(tensor) for tensor in tensors(data_set, "output")]
        assert_same(loaded.run(None, feed), want, spec["rtol"], spec["atol"])


@pytest.mark.parametrize(("folder", "spec"), cases("refuse"))
def test_the_cause_of_a_refusal_is_named(folder, spec):
    with pytest.raises(sardonyx.SardonyxError) as refusal:
        session(folder / "model.onnx")
    message = str(refusal.value).lower().replace(folder.name, "")
    assert any(word in message for word in spec["message_has"])
