"""`OrtValue`. Every value is on the CPU, so a tensor is only a NumPy array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sardonyx import errors
from sardonyx._arrays import ELEMENT_TYPES, coded_type, element_code, type_name
from sardonyx.devices import OrtDevice, OrtMemoryInfo, check_device


class OrtValue:
    """An input or output of a run. It also stands for the native class that `onnxruntime` wraps in this one."""

    def __init__(self, value: Any, numpy_obj: NDArray[Any] | None = None) -> None:
        self._value: Any = value._value if isinstance(value, OrtValue) else value

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        device_type: str | OrtDevice = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """A value that shares the memory of a contiguous array."""
        check_device(device_type)
        return cls(np.require(numpy_obj, requirements="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> OrtValue:
        return cls(np.require(data, requirements="C").view(coded_type(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str | OrtDevice = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        check_device(memory_info.name if memory_info else device_type)
        return cls(np.zeros(shape, coded_type(element_type)))

    def numpy(self) -> NDArray[Any]:
        if not isinstance(self._value, np.ndarray):
            raise errors.InvalidArgument("the value is not a tensor")
        return self._value

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence():
            return f"seq({OrtValue(self._value[0]).data_type()})" if self._value else "seq()"
        return f"tensor({ELEMENT_TYPES[type_name(self.numpy().dtype)][1]})"

    def element_type(self) -> int:
        return element_code(self.numpy().dtype)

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

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """A value that shares the memory of a contiguous tensor of any library, or of its capsule."""
        from sardonyx._dlpack import from_capsule, to_capsule

        if isinstance(data, np.ndarray):
            data = to_capsule(data)
        return cls(from_capsule(data.__dlpack__() if hasattr(data, "__dlpack__") else data))

    def __dlpack__(self, *, stream: None = None, copy: bool | None = None, **newer: Any) -> Any:
        from sardonyx._dlpack import to_capsule

        return to_capsule(self.__array__(copy=copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        from sardonyx._dlpack import CPU

        return CPU

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    @property
    def _ortvalue(self) -> OrtValue:
        return self

    def _get_c_value(self) -> OrtValue:
        return self


class OrtValueVector(list[OrtValue]):
    """A list of values."""

    def push_back(self, value: Any) -> None:
        """Adds a value, or the tensor in a DLPack capsule."""
        self.append(value if isinstance(value, OrtValue) else OrtValue.from_dlpack(value))

    def reserve(self, count: int) -> None:
        """A list grows by itself."""

    def shrink_to_fit(self) -> None:
        """A list shrinks by itself."""

    def element_type_at(self, index: int) -> int:
        return self[index].element_type()

    def dlpack_at(self, index: int) -> Any:
        return self[index].to_dlpack()

    def to_dlpacks(self, to_tensor: Callable[[Any], Any] | None) -> list[Any]:
        capsules = [value.to_dlpack() for value in self]
        return capsules if to_tensor is None else [to_tensor(capsule) for capsule in capsules]


def copy_tensors(sources: Sequence[OrtValue], targets: Sequence[OrtValue], stream: None = None) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.update_inplace(source)
