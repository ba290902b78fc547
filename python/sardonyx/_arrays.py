"""The conversions that the native module leaves to NumPy."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sardonyx import _native

ELEMENT_TYPES = {name: (code, spelling) for code, name, spelling in _native.element_types()}
"""The `TensorProto` code, and the spelling within `tensor(...)`, of each element type."""


def numpy_type(name: str) -> np.dtype[Any]:
    """The NumPy type for one of Sardonyx's element types."""
    if name == "string":
        return np.dtype(object)
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes  # slow to import, and few models need it

    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def type_name(dtype: Any) -> str:
    """The name of the element type for anything that `numpy.dtype` takes, or for that name itself."""
    if isinstance(dtype, str) and not hasattr(np, dtype):
        return dtype
    return "string" if np.dtype(dtype).kind in "OSUT" else np.dtype(dtype).name


@cache
def element_code(element_type: Any) -> int:
    """The `TensorProto` code for such a code, or for anything that `type_name` takes."""
    return element_type if isinstance(element_type, int) else ELEMENT_TYPES[type_name(element_type)][0]


def coded_type(element_type: Any) -> np.dtype[Any]:
    """The NumPy type for anything that `element_code` takes."""
    for name, (code, _) in ELEMENT_TYPES.items():
        if code == element_code(element_type):
            return numpy_type(name)
    raise ValueError(f"{element_type} is not an element type")


def dense_array(value: Any, declared: str | None) -> NDArray[Any]:
    """`value` as an aligned row-major array. Only plain Python data takes on the declared type."""
    is_typed = hasattr(value, "__array__") or declared is None
    array = np.asarray(value, dtype=None if is_typed else numpy_type(str(declared)))
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return np.require(array, native, ["C", "A"])


def objects_of(array: NDArray[Any]) -> tuple[list[object], tuple[int, ...]]:
    """The elements and shape of an array that may hold strings."""
    if array.dtype.kind not in "OSUT":
        raise TypeError(f"an array of {array.dtype} holds neither strings nor numbers of an ONNX type")
    return array.ravel().tolist(), array.shape


def text_of(item: object, expected: bool) -> str:
    """An element that is a `str` or UTF-8 `bytes`.

    Where strings are `expected`, any other object is taken as its text, as ONNX Runtime does: a table's
    column may hold `None`, NaN or numbers.
    """
    if isinstance(item, bytes):
        return item.decode()
    if not expected and not isinstance(item, str):
        raise TypeError("an array of object holds neither strings nor numbers of an ONNX type")
    return str(item)
