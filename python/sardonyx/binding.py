"""Inputs and outputs that are chosen ahead of a run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from sardonyx import _native
from sardonyx._arrays import element_code
from sardonyx.devices import OrtDevice, check_device
from sardonyx.values import OrtValue, OrtValueVector

__all__ = ["IOBinding", "OrtValue", "SessionIOBinding"]


def _array_at(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    return _native.array_at(address, element_code(element_type), shape, address)


class IOBinding:
    """Inputs and outputs chosen ahead of `InferenceSession.run_with_iobinding`.

    Kernels write straight into a bound output. It may be the memory of an input, as when a cache's `present`
    is bound to its `past`.
    """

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
        check_device(device_type)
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
        check_device(device_type)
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

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self._results)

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

    def _run(self, session: _native.Session, options: _native._RunOptions | None) -> None:
        # The memory of the last results can then serve this run.
        self._results = []
        targets = list(self._targets.values())
        outputs = session.run(
            list(self._targets), self._inputs, options, [own and own._value for own in targets]
        )
        for target, output in zip(targets, outputs, strict=True):
            # Strings, for one, cannot be written in place.
            if target is not None and output is not None:
                target.update_inplace(output)
            self._results.append(target or OrtValue(output))


class SessionIOBinding:
    """The native class that `onnxruntime` wraps in `IOBinding`. Its methods take a device as one argument."""

    def __init__(self, session: object = None) -> None:
        self._binding = IOBinding(session)

    def bind_input(self, name: str, array_or_device: Any, *memory: Any) -> None:
        if memory:
            self._binding.bind_input(name, "cpu", 0, *memory)
        else:
            self._binding.bind_cpu_input(name, array_or_device)

    def bind_output(self, name: str, device: OrtDevice, *memory: Any) -> None:
        self._binding.bind_output(name, "cpu", 0, *memory)

    def get_outputs(self) -> OrtValueVector:
        return self._binding.get_outputs_as_ortvaluevector()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_binding"), name)
