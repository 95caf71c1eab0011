"""Drawn slides whose truth is known, for the demo and the tests."""

from pathlib import Path

from ..sheet import Entry
from .kidney import write_kidneys
from .liver import write_livers


def write_phantoms(organ: str, folder: Path) -> list[Entry]:
    return {"kidney": write_kidneys, "liver": write_livers}[organ](folder)
