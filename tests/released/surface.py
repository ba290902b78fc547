"""The public surface as lines of text, so that a released one can be checked against today's.

    surface.py write PART [DOCS]    adds what is public now to PART.txt, when a release is made
    surface.py check PART [DOCS]    fails if a line of PART.txt no longer holds

PART is `python`, `command` or `rust`, and DOCS is the `sardonyx` folder that `cargo doc --no-deps --workspace` wrote.
A line may go only if `compatible.txt` says why programs that relied on it still work.
"""

import enum
import html
import importlib
import inspect
import json
import pkgutil
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
DIGITS = HERE.parent.parent / "examples" / "digits"


def python() -> Iterator[str]:
    """Each public name, and for a function the place of each parameter and which are needed."""
    package = importlib.import_module("sardonyx")
    names = [found.name for found in pkgutil.walk_packages(package.__path__, "sardonyx.")]
    # Importing `alias` switches the whole process over.
    for name in ["sardonyx", *(name for name in names if "._" not in name and name != "sardonyx.alias")]:
        module = importlib.import_module(name)
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == name]
        for key in {*getattr(module, "__all__", ()), *own}:
            if not key.startswith("_"):
                yield from describe(f"{name}.{key}", getattr(module, key))


def describe(path: str, value: Any, is_member: bool = False) -> Iterator[str]:
    yield path
    if inspect.isclass(value) and not is_member:
        ours = [base for base in value.__mro__ if base.__module__.startswith("sardonyx")]
        yield from (f"{path} is {base.__name__}" for base in value.__mro__[1:-1] if base.__name__[0] != "_")
        for key in {key for base in ours for key in [*vars(base), *inspect.get_annotations(base)]}:
            if key == "__init__" and not issubclass(value, enum.Enum) or not key.startswith("_"):
                yield from describe(f"{path}.{key}", getattr(value, key, None), is_member=True)
    elif inspect.isfunction(value) or inspect.ismethod(value):
        for place, own in enumerate(inspect.signature(value).parameters.values()):
            if own.kind in (own.VAR_POSITIONAL, own.VAR_KEYWORD):
                yield f"{path} takes any {own.kind.description}"
                continue
            yield f"{path} takes {own.name}"
            if own.kind != own.KEYWORD_ONLY:
                yield f"{path} takes {own.name} at {place}"
        parameters = inspect.signature(value).parameters.values()
        needed = [own.name for own in parameters if own.default is own.empty and "VAR" not in own.kind.name]
        yield f"{path} needs ({', '.join(needed)})"


def sardonyx(*arguments: object) -> str:
    command = [sys.executable, "-m", "sardonyx", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def keys(value: Any, path: str = "") -> Iterator[str]:
    """The path of every key in some JSON."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from keys(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from keys(inner, f"{path}[]")


def command() -> Iterator[str]:
    """Each command with its flags, and the keys that `--json` prints for the digits model."""
    for name in re.findall(r"^  ([a-z]+)  ", sardonyx("--help"), re.MULTILINE):
        if name != "help":
            options = re.findall(r"^ +(?:(-\w), )?(--[\w-]+)", sardonyx(name, "--help"), re.MULTILINE)
            yield from (f"{name} {flag}" for flags in options for flag in flags if flag)
    model, inputs = DIGITS / "digits.onnx", ["-i", DIGITS / "seven.npy"]
    with tempfile.TemporaryDirectory() as folder:
        uses = [
            ["run", model, *inputs],
            ["bench", model, *inputs, "--runs", 2],
            ["profile", model, *inputs],
            ["cpu"],
            ["kernels"],
            ["shapes", model],
            ["cost", model, "-d", "batch=2"],
            ["inspect", model],
            ["check", model],
            ["optimize", model, "-o", Path(folder, "smaller.onnx")],
        ]
        for use in uses:
            found = keys(json.loads(sardonyx(*use, "--json")))
            # Which verdicts a profile has depends on its timing.
            yield from (f"{use[0]} --json {key}" for key in found if not key.startswith(".verdicts["))


def plain(markup: str) -> str:
    """A declaration without its markup, on one line."""
    markup = re.sub(r'<a href="#" class="tooltip".*?</a>|<summary.*?</summary>', "", markup, flags=re.DOTALL)
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div"))).split())
    return text.replace("( ", "(").replace(", )", ")")


def without_names(declaration: str) -> str:
    """Callers cannot name a parameter, so renaming one breaks nothing."""
    return re.sub(r"(?<=[( ])\w+: (?=.*\))", "", declaration) if "fn " in declaration else declaration


def rust(docs: str) -> Iterator[str]:
    """Each item, with its fields, variants, methods and traits. The pages show re-exported items in full."""
    for page in Path(docs).rglob("*.*.html"):
        text, (kind, name, _) = page.read_text(), page.name.split(".", 2)
        path = "::".join([*page.parent.relative_to(docs).parts, name])
        if not (declared := re.search(r'<pre class="rust item-decl">(.*?)</pre>', text, re.DOTALL)):
            continue
        # An enum or a struct that can be matched exhaustively is compared whole.
        whole = plain(re.sub(r'<div class="code-attribute">#\[(?!non_exh).*?</div>', "", declared[1]))
        is_open = kind in ("trait", "macro") or "non_exhaustive" in whole or "private fields" in whole
        yield f"{path}: {kind if is_open else without_names(whole)}"
        if kind == "trait":
            yield f"{path}: needs {', '.join(re.findall('<section id=.tymethod.([a-z_]+)', text))}"
        own = re.split('id="(?:blanket-implementations|implementors|foreign-impls)"', text)[0]
        inherent = re.split('id="(?:trait-implementations|synthetic-implementations)"', own)[0]
        members = re.findall(r'<h[34] class="code-header">((?!impl).*?)</h[34]>', inherent, re.DOTALL)
        members += re.findall(r'class="structfield section-header">.*?<code>(.*?)</code>', inherent)
        members += re.findall(r'<h3 class="code-header">(impl.*?)</h3>', own[len(inherent) :], re.DOTALL)
        lines = (without_names(plain(member)) for member in members)
        yield from (f"{path}: {line}" for line in lines if not re.search(r" !|Freeze|Unpin|Structural", line))


PARTS = {"python": python, "command": command, "rust": rust}


def lines_of(name: str) -> set[str]:
    return set((HERE / f"{name}.txt").read_text().splitlines())


def missing(part: str, *docs: str) -> list[str]:
    """The released lines that no longer hold, and have no excuse."""
    return sorted(lines_of(part) - set(PARTS[part](*docs)) - lines_of("compatible"))


if __name__ == "__main__":
    action, part, *docs = sys.argv[1:]
    if action == "write":
        lines = lines_of(part) - lines_of("compatible") | set(PARTS[part](*docs))
        (HERE / f"{part}.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))
    elif lost := missing(part, *docs):
        sys.exit("\n".join(["error: these were released, and no longer hold:", *lost]))
