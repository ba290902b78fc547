"""DLPack capsules. NumPy makes them; they are read here, since NumPy knows neither bfloat16 nor float8."""

import ctypes
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sardonyx import _native, errors
from sardonyx._arrays import element_code, type_name

CPU = (1, 0)
"""DLPack's type and number of the device."""

_FRESH, _USED = b"dltensor", b"used_dltensor"

# DLPack's code and bits for each element type.
_TYPES = {
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "bfloat16": (4, 16),
    "complex64": (5, 64),
    "complex128": (5, 128),
    "bool": (6, 8),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8),
    "float8_e8m0fnu": (14, 8),
}
_NAMES = {layout: name for name, layout in _TYPES.items()}


class _Managed(ctypes.Structure):
    """`DLManagedTensor`."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_size_t),
    )


_Deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_rename = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)


def to_capsule(array: NDArray[Any]) -> Any:
    """A capsule that shares the memory of `array`, or of a copy if that is read-only."""
    name = type_name(array.dtype)
    if name not in _TYPES:
        raise errors.InvalidArgument(f"DLPack has no {name} elements")
    code, bits = _TYPES[name]
    stand_in = np.complex128 if bits == 128 else f"uint{bits}"
    capsule = np.require(array, requirements="W").view(stand_in).__dlpack__()
    _Managed.from_address(_address(capsule, _FRESH)).code = code
    return capsule


def from_capsule(capsule: Any) -> NDArray[Any]:
    """Takes over the tensor in a capsule. Its memory is shared unless it is not contiguous."""
    tensor = _Managed.from_address(address := _address(capsule, _FRESH))
    if tensor.device_type != CPU[0]:
        raise errors.InvalidArgument("the tensor is not on the CPU")
    if tensor.lanes != 1 or (tensor.code, tensor.bits) not in _NAMES:
        raise errors.InvalidArgument(f"DLPack's type {tensor.code} of {tensor.bits} bits is not one of ONNX")
    _rename(capsule, _USED)
    if tensor.deleter:
        weakref.finalize(tensor, _Deleter(tensor.deleter), address).atexit = False
    shape, code = tensor.shape[: tensor.rank], element_code(_NAMES[tensor.code, tensor.bits])
    array = _native.array_at(tensor.data + tensor.offset, code, shape, tensor)
    if not tensor.strides or not array.size:
        return array
    strides = [stride * array.itemsize for stride in tensor.strides[: tensor.rank]]
    bits = np.lib.stride_tricks.as_strided(array.view(f"V{array.itemsize}"), strides=strides)
    return np.require(bits, requirements="C").view(array.dtype)
