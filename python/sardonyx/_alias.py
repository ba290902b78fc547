"""Standing in for the `onnxruntime` package."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

IMITATED_VERSION = "1.32.0"
"""The release of ONNX Runtime whose interface Sardonyx follows, and which the alias reports."""

_NATIVE = "sardonyx.capi.onnxruntime_pybind11_state"
_MODULES = {
    "onnxruntime": "sardonyx",
    "onnxruntime.backend": "sardonyx.backend",
    "onnxruntime.capi": "sardonyx.capi",
    "onnxruntime.capi._pybind_state": _NATIVE,
    "onnxruntime.capi.onnxruntime_inference_collection": _NATIVE,
    "onnxruntime.capi.onnxruntime_pybind11_state": _NATIVE,
}


class _Alias:
    """The finder and loader of modules that pass every lookup on to one of Sardonyx's."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        original = import_module(_MODULES[module.__name__])

        def look_up(name: str) -> Any:
            submodule = f"{module.__name__}.{name}"
            return import_module(submodule) if submodule in _MODULES else getattr(original, name)

        public = {name: value for name, value in vars(original).items() if name[0] != "_"}
        vars(module).update(
            {name: value for name, value in public.items() if not isinstance(value, ModuleType)}
        )
        vars(module).update(__getattr__=look_up, __version__=IMITATED_VERSION, __file__=original.__file__)

    def find_distributions(self, context: Any = None) -> list[Any]:
        """Lets `importlib.metadata` find a version, which is how many clients test for the package."""
        from importlib.metadata import Distribution
        from pathlib import Path

        class Imitation(Distribution):
            def read_text(self, filename: str) -> str | None:
                fields = f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {IMITATED_VERSION}\n"
                return fields if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Path:
                return Path(__file__).parent / str(path)

        return [Imitation()] if getattr(context, "name", None) == "onnxruntime" else []


def alias_onnxruntime() -> None:
    """Makes later imports of `onnxruntime` and its submodules give Sardonyx, whether or not it is installed."""
    if any(isinstance(finder, _Alias) for finder in sys.meta_path):
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]
    sys.meta_path.insert(0, _Alias())
