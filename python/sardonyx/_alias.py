"""Standing in for the `onnxruntime` package."""

import os
import sys
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from sardonyx import _native

IMITATED_VERSION = _native.ORT_VERSION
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
# The pure-Python parts of the real package, which are imported from it and then run on Sardonyx.
_BORROWED = ["datasets", "quantization", "tools", "transformers"]
# What stands in for them if it is not installed.
_SUBSTITUTES = {
    "onnxruntime.transformers": "sardonyx.capi",
    "onnxruntime.transformers.io_binding_helper": "sardonyx.capi.io_binding_helper",
}


def _real_folders(*parts: str) -> list[str]:
    """The folder of the real package, or one within it; none if it is not installed."""
    spec = PathFinder.find_spec("onnxruntime")
    folders = spec.submodule_search_locations if spec and spec.origin else None
    return [os.path.join(folder, *parts) for folder in folders or []]


def _not_installed(what: str) -> ModuleNotFoundError:
    return ModuleNotFoundError(
        f"{what} is part of the real onnxruntime package, which is not installed. Run `pip install onnxruntime`; "
        "under the alias, models will still run on Sardonyx.",
        name="onnxruntime",
    )


@cache
def real_extension() -> ModuleType:
    """The real package's native module, under a name of its own."""
    from importlib.util import module_from_spec

    spec = PathFinder.find_spec("onnxruntime_pybind11_state", _real_folders("capi"))
    if spec is None or spec.loader is None:
        raise _not_installed("The native code of onnxruntime.quantization")
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


@cache
def _library_folder() -> str:
    """A folder whose `capi` has the C library, as the real package's does. Our own extension is that library."""
    import atexit
    import shutil
    import tempfile

    folder, process = tempfile.mkdtemp(prefix="sardonyx-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == process else None)
    os.mkdir(os.path.join(folder, "capi"))
    name = "libonnxruntime.dylib" if sys.platform == "darwin" else "libonnxruntime.so"
    os.symlink(os.path.abspath(_native.__file__), os.path.join(folder, "capi", name))
    return folder


class _Alias:
    """The finder and loader of modules that pass every lookup on to one of Sardonyx's."""

    def __init__(self) -> None:
        self._folders = _real_folders()
        self._is_installed = bool(self._folders)
        self._modules = _MODULES if self._is_installed else _MODULES | _SUBSTITUTES

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, *parts = name.split(".")
        # Companions such as onnxruntime_genai open the C library in the package's first folder.
        # On Windows a link needs a privilege, and they keep the real library.
        if package.startswith("onnxruntime_") and os.name != "nt" and _library_folder() not in self._folders:
            self._folders.insert(0, _library_folder())
        if name in self._modules:
            spec = ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
            spec.submodule_search_locations = _real_folders(*parts) if parts else self._folders
            return spec
        if package == "onnxruntime" and parts[0] in _BORROWED and not self._is_installed:
            raise _not_installed(name)
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        original = import_module(self._modules[module.__name__])

        def look_up(name: str) -> Any:
            if (submodule := f"{module.__name__}.{name}") in self._modules:
                return import_module(submodule)
            if name in _BORROWED:
                raise AttributeError(f"{submodule} must be imported before it is used")
            return getattr(original, name)

        public = {name: value for name, value in vars(original).items() if name[0] != "_"}
        vars(module).update(
            {name: value for name, value in public.items() if not isinstance(value, ModuleType)}
        )
        vars(module).update(__getattr__=look_up, __version__=IMITATED_VERSION, __file__=original.__file__)
        vars(module).update(version=IMITATED_VERSION, package_name="onnxruntime", cuda_version="")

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


def is_active() -> bool:
    return any(isinstance(finder, _Alias) for finder in sys.meta_path)


def alias_onnxruntime() -> None:
    """Makes later imports of `onnxruntime` and its submodules give Sardonyx, whether or not it is installed."""
    if is_active():
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]
    sys.meta_path.insert(0, _Alias())
