"""Sardonyx has every public name of `onnxruntime`, or a reason to lack it."""

import enum
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import sardonyx
from sardonyx.capi import onnxruntime_pybind11_state

DIGITS = str(Path(__file__).parent.parent / "examples" / "digits" / "digits.onnx")

REASONS = {
    "only other providers compile, package or partition models": """
        ModelCompiler OrtCompileApiFlags OrtEpContextData OrtEpContextDataBuffer OrtExternalInitializerInfo
        ModelPackage ModelPackageComponentContext ModelPackageContext ModelPackageOptions ModelPackageWriteMode
        OrtEpAssignedNode OrtEpAssignedSubgraph InferenceSession.get_provider_graph_assignment_info
        SessionOptions.clear_ep_context_data_read_func SessionOptions.set_ep_context_data_read_func""",
    "there is one provider, and the CPU has no streams": """
        register_execution_provider_library unregister_execution_provider_library
        OrtSyncStream OrtEpDevice.create_sync_stream""",
    "every tensor is dense; a sparse input takes a dense array": """
        SparseTensor OrtSparseFormat OrtValue.as_sparse_tensor OrtValue.ort_value_from_sparse_tensor""",
    "adapters are read with LoraAdapter, and written with the real package": "AdapterFormat",
    "they are leftovers of the real package's own imports": """
        contextlib import_capi_exception onnxruntime_validation""",
    "only the alias has them, since they describe the imitated package": "cuda_version package_name version",
    "the alias imports them from the real package": "datasets quantization tools transformers",
}
LACKING = {name for names in REASONS.values() for name in names.split()}


def examples(engine):
    """An object of each class whose members are compared."""
    session = engine.InferenceSession(DIGITS)
    device = engine.get_ep_devices()[0]
    return [
        session,
        session.get_inputs()[0],
        session.get_modelmeta(),
        session.get_input_memory_infos()[0],
        session.io_binding(),
        engine.SessionOptions(),
        engine.RunOptions(),
        engine.LoraAdapter(),
        engine.OrtValue.ortvalue_from_numpy(np.zeros(1)),
        engine.OrtDevice.make("cpu", 0),
        engine.OrtArenaCfg(0, -1, -1, -1),
        device,
        device.device,
    ]


def public(thing):
    return {name for name in dir(thing) if name[0] != "_" or name.startswith(("__array", "__dlpack"))}


def test_each_name_that_is_lacking_has_a_reason():
    lacking = {name for name in public(onnxruntime) if not hasattr(sardonyx, name)}
    for ours, theirs in zip(examples(sardonyx), examples(onnxruntime), strict=True):
        lacking |= {f"{type(theirs).__name__}.{name}" for name in public(theirs) - public(ours)}
    # Whether the real package has these depends on what else has been imported.
    borrowed = set(REASONS["the alias imports them from the real package"].split())
    assert lacking - borrowed == LACKING - borrowed


@pytest.mark.parametrize(
    "name", [name for name in sardonyx.__all__ if isinstance(getattr(sardonyx, name), enum.EnumMeta)]
)
def test_an_enumeration_has_the_same_members(name):
    ours, theirs = (getattr(engine, name).__members__.items() for engine in (sardonyx, onnxruntime))
    assert {key: int(value) for key, value in ours} == {key: int(value) for key, value in theirs}


def test_every_exception_is_there():
    theirs = vars(onnxruntime.capi.onnxruntime_pybind11_state)
    names = {
        name for name, value in theirs.items() if isinstance(value, type) and issubclass(value, Exception)
    }
    assert "Fail" in names and names <= public(onnxruntime_pybind11_state)
