"""Models that optimum exports once, and that the runs on both engines then load."""

import os
from pathlib import Path

FOLDER = (
    Path(os.environ.get("SARDONYX_CLIENTS", Path(__file__).parents[3] / "target" / "c-clients")) / "models"
)


def each_way(kind, name):
    """The model with IO binding, and without."""
    folder = FOLDER / "optimum" / name
    if not (folder / "config.json").exists():
        kind.from_pretrained(name, export=True).save_pretrained(folder)
    model = kind.from_pretrained(folder, use_io_binding=True)
    yield model
    model.use_io_binding = False
    yield model
