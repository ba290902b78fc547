"""The manual's links lead somewhere, and its Python and shell examples run. `manual/` runs the Rust ones."""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from real_models import fetch
from test_cli import command
from test_minilm import tokens

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def pages_with(languages):
    """Each page that has examples in these languages, with their text."""
    found = {
        page.name: re.findall(f"```(?:{languages})\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES
    }
    return [pytest.param(examples, id=name) for name, examples in found.items() if examples]


def commands(example):
    """Each command, with the output that is shown for it."""
    prompted = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", example, re.MULTILINE)
    return prompted or [(line, "") for line in example.splitlines()]


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for name in ("model.onnx", "minilm.onnx"):
        shutil.copyfile(fetch("minilm"), tmp_path / name)
    np.savez(tmp_path / "inputs.npz", **tokens(1, 2))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SARDONYX_TUNING", str(tmp_path / "tuning.json"))
    yield
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("examples", pages_with("python"))
def test_python_examples(examples, readers_folder):
    exec("\n".join(examples), {})  # noqa: S102


@pytest.mark.parametrize("examples", pages_with("sh|console"))
def test_commands(examples, readers_folder):
    """Each use of the command succeeds, and after a `$` prints what is shown. Any other must be a script here."""
    for line, shown in (pair for example in examples for pair in commands(example)):
        match shlex.split(line, comments=True):
            case ["sardonyx", *arguments] | ["cargo", "run", "--release", "--", *arguments]:
                printed, flags = command(*arguments).stdout, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
                assert doctest.OutputChecker().check_output(shown.strip() or "...", printed, flags), printed
            case [script, *_]:
                assert (ROOT / script).is_file()
