"""Drawn slides whose truth is known, for the demo and the tests."""

from collections.abc import Callable
from pathlib import Path

from ..sheet import Entry
from .kidney import write_kidneys
from .liver import write_livers
from .tma import write_tmas


def write_phantoms(organ: str, folder: Path) -> list[Entry]:
    writers: dict[str, Callable[[Path], list[Entry]]] = {
        "kidney": write_kidneys,
        "liver": write_livers,
        "tma": write_tmas,
    }
    return writers[organ](folder)
