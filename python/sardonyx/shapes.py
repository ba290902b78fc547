"""Symbolic shapes, input limits and forecasts."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from sardonyx import _shapes
from sardonyx._shapes import Descriptor
from sardonyx.session import InferenceSession

if TYPE_CHECKING:
    import numpy as np
    import onnx

    from sardonyx._native import Dim

    _Model: TypeAlias = onnx.ModelProto | bytes | str | os.PathLike[str]

__all__ = ["Descriptor", "Event", "Forecast", "Limit", "ShapesContext", "TensorCost", "fit", "forecast"]


@dataclass(frozen=True)
class Event:
    """One thing that inference did. Fields that do not apply are `None` or empty."""

    kind: str  # add, replace, compute_node, constraint or constraint_max
    name: str | None
    dtype: np.dtype[Any] | None
    shape: str | None
    domain: str | None
    op_type: str | None
    inputs: tuple[str, ...]
    operands: tuple[Dim | int, Dim | int] | None
    node_index: int | None  # -1 for a graph input, -2 for an initializer
    enclosing: tuple[int, str] | None  # the control-flow node's index and attribute
    dims: list[Dim | int] | None = None  # the shape of a tensor, as sizes rather than text


@dataclass(frozen=True)
class Limit:
    """A condition on the inputs, in Python's syntax, and the node that demands it."""

    condition: str
    node: str
    op_type: str
    reason: str
    unless: str | None
    """The empty inputs that need not meet it, such as `batch == 0`."""


@dataclass(frozen=True)
class TensorCost:
    """The memory of one tensor."""

    name: str
    descriptor: Descriptor
    bytes: int
    formula: Dim | int


@dataclass(frozen=True)
class Forecast:
    """What one run takes. `peak_bytes` is the sum of the next three, and leaves out the inputs."""

    dims: dict[str, int]
    bounded: dict[str, int]  # sizes that depend on the data, taken at their bounds
    peak_bytes: int
    weight_bytes: int
    arena_bytes: int
    output_bytes: int
    peak_formula: Dim | int | None  # the weights and what is live at `fullest_node`
    fullest_node: str
    operations: int
    operations_formula: Dim | int | None
    tensors: list[TensorCost]  # largest first
    uncounted: list[str]  # values whose size is unknown
    stopped_by: Limit | None = (
        None  # from `fit`, the limit of the model that ended the search, if memory did not
    )


def forecast(session: InferenceSession, dims: Mapping[str, int] | None = None) -> Forecast:
    """The memory and arithmetic of a run at these sizes, without running."""
    return _shapes.forecast(session._session, dict(dims or {}), None)


def fit(session: InferenceSession, budget_bytes: int, dims: Mapping[str, int] | None = None) -> Forecast:
    """The forecast at the largest value of the one dimension not in `dims` up to which all runs fit the budget."""
    return _shapes.forecast(session._session, dict(dims or {}), budget_bytes)


def _source(model: _Model) -> bytes | str:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    return model if isinstance(model, bytes) else model.SerializeToString()


def _model_of(graph: onnx.GraphProto | None = None, functions: Iterable[onnx.FunctionProto] = ()) -> bytes:
    """The bytes of a model with only these parts."""
    import onnx

    graph = onnx.GraphProto(name="") if graph is None else graph
    model = onnx.ModelProto(ir_version=onnx.IR_VERSION, graph=graph, functions=functions)
    return bytes(model.SerializeToString())


def _parsed(data: bytes) -> onnx.ModelProto:
    import onnx

    return onnx.load_model_from_string(data)


class ShapesContext(_shapes.ShapesContext):
    """What is known about the values of a graph: their types and symbolic shapes, and how sizes are related.

    It takes input axes of one name to have one size, and assumes nothing else. The empty domain and `ai.onnx`
    are the same throughout. A size is an `int`, a `Dim`, or the text of a formula.
    """

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def __getitem__(self, name: str) -> Descriptor:
        if (descriptor := self.get(name)) is None:
            raise KeyError(name)
        return descriptor

    def __setitem__(self, name: str, descriptor: Descriptor) -> None:
        self.set(name, descriptor)

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self.items())

    def set_sequence(self, name: str, sequence: Descriptor) -> None:
        """Describes a sequence."""
        if sequence.kind != "sequence":
            raise ValueError(f"{sequence} is not a sequence")
        self.set(name, sequence)

    def has_sequence(self, name: str) -> bool:
        """Whether a value is described as a sequence."""
        return self.sequence(name) is not None

    def sequence(self, name: str) -> Descriptor | None:
        """The descriptor of a value, if it is a sequence."""
        descriptor = self.get(name)
        return descriptor if descriptor is not None and descriptor.kind == "sequence" else None

    def sequences(self) -> dict[str, Descriptor]:
        """The values that are sequences, sorted by name."""
        return {name: descriptor for name, descriptor in self.items() if descriptor.kind == "sequence"}

    def set_function(self, function: onnx.FunctionProto) -> None:
        """Adds a model-local function."""
        self._set_functions(_model_of(functions=[function]))

    def function(self, domain: str, name: str) -> onnx.FunctionProto | None:
        """A model-local function."""
        data = self._function(domain, name)
        return None if data is None else _parsed(data).functions[0]

    def child(self, node_index: int, attribute: str) -> ShapesContext | None:
        """A copy of the context of the subgraph in an attribute of the node at `node_index`."""
        child = ShapesContext()
        return child if child._become_child(self, node_index, attribute) else None

    def infer_node(self, node: onnx.NodeProto) -> None:
        """Describes a node's outputs. Its inputs must be described, and its outputs must not be."""
        self.infer_nodes([node])

    def infer_nodes(self, nodes: Iterable[onnx.NodeProto]) -> None:
        """Infers several nodes, which need not be in order."""
        import onnx

        self._infer_nodes(_model_of(onnx.GraphProto(name="", node=nodes)))

    def infer_graph(
        self, graph: onnx.GraphProto, *, use_declared: bool = False, keep_going: bool = False
    ) -> None:
        """Infers a graph from its initializers and inputs. An input that is described already stays so."""
        self._infer_model(_model_of(graph), use_declared, keep_going)

    def infer_model(self, model: _Model, *, use_declared: bool = False, keep_going: bool = False) -> None:
        """Takes on a model's opsets and functions, and infers its graph.

        `use_declared` takes from `value_info` and the outputs the shapes that cannot be inferred, and names
        for sizes that depend on the data. `keep_going` skips a node that cannot run, instead of raising.
        """
        self._infer_model(_source(model), use_declared, keep_going)

    def write_graph(self, graph: onnx.GraphProto) -> None:
        """Writes the types into a graph's outputs and `value_info`, and those of its subgraphs."""
        graph.CopyFrom(_parsed(self._write_model(_model_of(graph))).graph)

    def write_model(self, model: onnx.ModelProto) -> None:
        """Writes the types into a model's graph."""
        self.write_graph(model.graph)

    def explain(self, model: _Model, name: str) -> list[list[str]]:
        """For each axis of a tensor of the model that was inferred, the steps back to the inputs."""
        return self._explain(_source(model), name)
