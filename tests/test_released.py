"""Programs and files that worked with a release still work. `.ci/run` checks the Rust crate, from its documentation."""

import json
import shutil

import pytest
from released import surface
from test_cli import DIGITS, command

PROFILE = ["profile", DIGITS / "digits.onnx", "-i", DIGITS / "seven.npy", "--threads", 2, "--json"]


@pytest.mark.parametrize("part", ["python", "command"])
def test_nothing_that_was_released_is_gone(part):
    assert surface.lines_of(part)
    assert surface.missing(part) == []


def test_a_tuning_file_of_version_1_takes_effect_and_survives_more_tuning(tmp_path, monkeypatch):
    """The sample has an entry for one processor, as the first release wrote them, and one for all."""
    stored, path = surface.HERE / "tuning-1.json", tmp_path / "tuning.json"
    monkeypatch.setenv("SARDONYX_TUNING", str(path))

    def grains():
        return [region["grain_size"] for region in json.loads(command(*PROFILE).stdout)["regions"]]

    untuned = grains()
    shutil.copyfile(stored, path)
    assert grains() != untuned
    command("tune", DIGITS / "digits.onnx", "-i", DIGITS / "seven.npy", "--threads", 1)
    before, after = (json.loads(file.read_text())["profiles"] for file in (stored, path))
    assert after[:-1] == before


def test_a_profile_still_has_the_form_of_version_1():
    def fields(value, path=""):
        """The path and the type of each value."""
        if isinstance(value, dict):
            return {field for key, inner in value.items() for field in fields(inner, f"{path}.{key}")}
        if isinstance(value, list):
            return {field for inner in value for field in fields(inner, f"{path}[]")}
        return set() if value is None else {(path, type(value))}

    stored = json.loads((surface.HERE / "profile-1.json").read_text())
    current = json.loads(command(*PROFILE).stdout)
    assert current["version"] == stored["version"] == 1
    # Which verdicts there are depends on the timing.
    assert {
        field for field in fields(stored) - fields(current) if not field[0].startswith(".verdicts")
    } == set()
