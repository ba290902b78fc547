"""`OrtValue` and `IOBinding`. Every value is on the CPU, so both only hold NumPy arrays."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sardonyx import _native, errors
from sardonyx._arrays import numpy_type, type_name

_CODES = {name: (code, spelling) for code, name, spelling in _native.element_types()}


def _dtype(element_type: Any) -> np.dtype[Any]:
    """A NumPy type, from one or from a `TensorProto` code."""
    names = [
        name for name, (code, _) in _CODES.items() if isinstance(element_type, int) and code == element_type
    ]
    return numpy_type(names[0] if names else type_name(element_type))


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise errors.InvalidArgument(f"Sardonyx has no {device_type} device")


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    dtype = _dtype(element_type)
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class OrtValue:
    """An input or output of a run."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """A value that shares the memory of a contiguous array."""
        _check_device(device_type)
        return cls(np.require(numpy_obj, requirements="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> OrtValue:
        return cls(np.require(data, requirements="C").view(_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _check_device(device_type)
        return cls(np.zeros(shape, _dtype(element_type)))

    def numpy(self) -> NDArray[Any]:
        if not isinstance(self._value, np.ndarray):
            raise errors.InvalidArgument("the value is not a tensor")
        return self._value

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence():
            return f"seq({OrtValue(self._value[0]).data_type()})" if self._value else "seq()"
        return f"tensor({_CODES[type_name(self.numpy().dtype)][1]})"

    def element_type(self) -> int:
        return _CODES[type_name(self.numpy().dtype)][0]

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        source, target = np.asarray(data), self.numpy()
        if (source.dtype, source.shape) != (target.dtype, target.shape):
            raise errors.InvalidArgument(
                f"{source.dtype}{source.shape} does not fit {target.dtype}{target.shape}"
            )
        target[...] = source

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)


class IOBinding:
    """Inputs and outputs chosen ahead of `InferenceSession.run_with_iobinding`."""

    def __init__(self, session: object = None) -> None:
        self._inputs: dict[str, Any] = {}
        # Each output, with the value to write it into if there is one.
        self._targets: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue._value

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Binds memory by its address. It must stay valid while it is bound."""
        _check_device(device_type)
        self._inputs[name] = _array_at(buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Asks for an output, in the memory at `buffer_ptr` if that is given."""
        _check_device(device_type)
        if buffer_ptr is None:
            self._targets[name] = None
        elif element_type is None or shape is None:
            raise ValueError("a buffer needs its element_type and shape")
        else:
            self._targets[name] = OrtValue(_array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._targets[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [result.numpy().copy() if result.is_tensor() else result._value for result in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """There is nothing to wait for."""

    def _deliver(self, outputs: Sequence[Any]) -> None:
        self._results = []
        for target, output in zip(self._targets.values(), outputs, strict=True):
            if target is not None:
                target.update_inplace(output)
            self._results.append(target or OrtValue(output))
