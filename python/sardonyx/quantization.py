"""Quantising a model within an error, and measuring how two models differ."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike

from sardonyx import _tools
from sardonyx.context import Context
from sardonyx.models import Model, ModelLike, _like, as_model

__all__ = ["Comparison", "Deviation", "Layer", "Quantized", "compare", "quantize"]

Samples: TypeAlias = Mapping[str, ArrayLike] | Iterable[Mapping[str, ArrayLike]]
"""The inputs of one run by name, which may be a batch, or those of many."""


@dataclass(frozen=True)
class Deviation:
    """How far a value of the second model is from that of the first."""

    name: str
    error: float  # relative RMS for floats, and otherwise the share of elements that differ
    max_difference: float | None
    cosine: float | None  # the mean over the vectors along the last axis
    top1_agreement: float | None  # the share of those whose largest element is in the same place
    same_shape: bool


@dataclass(frozen=True)
class Comparison:
    """How two models differ. Each pair has the first model's figure first."""

    error: float  # the largest among the outputs of floats, or among all if there are none
    outputs: list[Deviation]
    first_differences: list[Deviation]  # the first inner tensors of one name that are beyond the tolerance
    runs: int
    seconds: tuple[float, float]  # of a warm run
    weight_bytes: tuple[int, int]


@dataclass(frozen=True)
class Layer:
    """What became of one weight."""

    weight: str
    node: str  # the first that uses it
    form: str | None  # in words; `None` if it was kept
    reason: str | None  # why it was kept
    is_smoothed: bool  # whether outlier channels of its input are evened out
    bytes: tuple[int, int]  # before and after


@dataclass(frozen=True)
class Quantized:
    """The result of `quantize`."""

    model: Any  # an `onnx.ModelProto` if one was given, and otherwise a `Model`
    layers: list[Layer]
    comparison: Comparison | None  # with the original, on samples that it was not calibrated on


def _feeds(model: Model, samples: Samples) -> list[dict[str, Any]]:
    """Lists get the types of their inputs, as they do in a run."""
    import numpy as np

    types = {own.name: own.dtype for own in model.inputs}

    def array(name: str, value: ArrayLike) -> Any:
        return np.asarray(value, None if hasattr(value, "dtype") else types.get(name))

    feeds = [samples] if isinstance(samples, Mapping) else samples
    return [{name: array(name, value) for name, value in feed.items()} for feed in feeds]


def quantize(
    model: ModelLike,
    samples: Samples = (),
    *,
    max_error: float | None = None,
    goal: Literal["speed", "size"] = "speed",
    to: Literal["fp16", "int8", "int4"] | None = None,
    progress: Callable[[str, int, int], object] | None = None,
    threads: int = 0,
    context: Context | None = None,
) -> Quantized:
    """Gives each weight the cheapest form that keeps the outputs within `max_error`, or follows the recipe `to`.

    The error is relative RMS on `samples`, which should be real inputs. If nothing fits, this raises `errors.Fail`.
    `progress` is called with the stage of the work, the steps of it that are done, and their number.
    """
    own, native = as_model(model), context._context if context else None
    result, layers, comparison = _tools.quantize(
        own, _feeds(own, samples), (max_error, to, goal), progress, threads, native
    )
    return Quantized(_like(model, result), layers, comparison)


def compare(
    first: ModelLike,
    second: ModelLike,
    samples: Samples,
    *,
    tolerance: float = 1e-4,
    threads: int = 0,
    context: Context | None = None,
) -> Comparison:
    """Runs both models on `samples`, and measures how far the second is from the first, without padded positions."""
    models, native = (as_model(first), as_model(second)), context._context if context else None
    return _tools.compare(models, _feeds(models[0], samples), tolerance, threads, native)
