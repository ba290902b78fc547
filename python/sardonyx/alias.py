"""Runs an unchanged program with Sardonyx in place of `onnxruntime`.

usage: python -m sardonyx.alias SCRIPT [ARGUMENT...]
       python -m sardonyx.alias -m MODULE [ARGUMENT...]
"""

import os
import runpy
import sys

from sardonyx import alias_onnxruntime


def main() -> None:
    alias_onnxruntime()
    match sys.argv[1:]:
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if os.path.exists(script):
            sys.argv, sys.path[0] = sys.argv[1:], os.path.dirname(os.path.abspath(script))
            runpy.run_path(script, run_name="__main__")
        case [script, *_] if not script.startswith("-"):
            sys.exit(f"error: {script}: no such file")
        case _:
            print(__doc__, file=sys.stderr)
            sys.exit(2)


if __name__ == "__main__":
    main()
