"""Random operands, and cases of several nodes."""

from typing import Any

import numpy as np
from onnx import helper, numpy_helper, parser
from op_race import Case, Fixed

rng = np.random.default_rng(0)


def values(dtype: Any, *shape: int) -> np.ndarray:
    """From 0.1 to 0.9 for floats, and from 1 to 9 for integers, which every operator accepts."""
    kind = np.dtype(dtype).kind
    if kind == "f":
        return rng.uniform(0.1, 0.9, shape).astype(dtype)
    return rng.integers(0, 2, shape).astype(bool) if kind == "b" else rng.integers(1, 10, shape).astype(dtype)


def f(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape).astype(np.float32)


def c(value: Any, dtype: Any = np.float32) -> Fixed:
    return Fixed(np.array(value, dtype))


def w(*shape: int) -> Fixed:
    """Stored weights, small enough for a deep sum."""
    return Fixed(f(*shape) / 20)


def codes(*shape: int, dtype: Any = np.uint8) -> np.ndarray:
    """Bytes of the whole unsigned range, or of half the signed one, where ONNX Runtime's sums cannot saturate."""
    return rng.integers(*((0, 256) if dtype == np.uint8 else (-64, 64)), shape).astype(dtype)


def graph(name: str, nodes: str, **operands: np.ndarray | Fixed) -> Case:
    """Nodes in ONNX's text syntax, which compute `y`."""
    imports = '["": 21, "ai.onnx.ml": 3]'
    model = parser.parse_model(f"<ir_version: 10, opset_import: {imports}> case () => (y) {{ {nodes} }}")
    feed = {key: x for key, x in operands.items() if not isinstance(x, Fixed)}
    model.graph.initializer.extend(
        numpy_helper.from_array(x.value, key) for key, x in operands.items() if isinstance(x, Fixed)
    )
    for key, x in feed.items():
        model.graph.input.append(
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        )
    return Case(name, model.SerializeToString(), feed)
