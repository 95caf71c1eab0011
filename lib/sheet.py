"""The slide sheet: one row for each slide."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from itertools import chain
from pathlib import Path
from typing import Any

from .errors import InputError
from .files import write_csv
from .tables import read_table

SPLITS = ("train", "val", "test")
SPLIT_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


@dataclass
class Entry:
    """One row. Users fill in the fields up to `label_corner`; a run's own sheet has the rest too."""

    slide: Path
    annotations: Path | None = None
    case: str = ""
    stain: str = ""
    split: str = ""
    mpp: float | None = None
    reference: str = ""
    stain_vectors: str = ""
    signal: str = ""
    tissue_mask: Path | None = None
    label_corner: str = ""
    name: str = ""
    mpp_source: str = ""
    pixel_aspect: float | None = None  # height over width, if they are not square
    annotations_digest: str = ""
    extras: dict[str, str] = field(default_factory=dict)  # the user's own columns
    emptied: list[str] = field(default_factory=list, compare=False)  # columns of its sheet in which it has nothing

    @property
    def stretch(self) -> float:
        """Level-0 y over the y in the slide's own pixels, which the user's files hold."""
        return self.pixel_aspect or 1.0


COLUMNS = [each.name for each in fields(Entry) if each.name not in ("extras", "emptied")]
USER_COLUMNS = COLUMNS[: COLUMNS.index("name")]
CLEARABLE_COLUMNS = [column for column in USER_COLUMNS if column not in ("case", "split")]  # a run fills those in


def read_sheet(path: Path, columns: Sequence[str] = USER_COLUMNS) -> list[Entry]:
    """Read a sheet as spreadsheets save it. Of our own columns, only `columns` are read."""
    header, rows = read_table(path, ["slide"])
    _check_header(header, path)
    entries: dict[Path, Entry] = {}
    for line, cells in rows:
        entry = _entry({column: cells.get(column, "") for column in columns}, path, f"{path}, line {line}")
        entry.extras = {column: cell for column, cell in cells.items() if column and column not in COLUMNS}
        entry.emptied = [column for column in CLEARABLE_COLUMNS if column in header and not cells.get(column)]
        if entry.slide in entries:
            raise InputError(f"{path}, line {line}: {entry.slide.name} is listed twice")
        entries[entry.slide] = entry
    return list(entries.values())


def write_sheet(path: Path, entries: Sequence[Entry]) -> None:
    """Files inside the sheet's folder are named relative to it, so that the folder can move."""
    folder = path.parent.resolve()

    def cell(value: object) -> object:
        is_inside = isinstance(value, Path) and value.is_relative_to(folder)
        return Path(str(value)).relative_to(folder).as_posix() if is_inside else value

    rows = [{column: cell(getattr(entry, column)) for column in COLUMNS} | entry.extras for entry in entries]
    write_csv(path, list(dict.fromkeys(chain(COLUMNS, *rows))), rows)


def _check_header(header: list[str], path: Path) -> None:
    absent = [column for column in USER_COLUMNS if column not in header]
    for column in header:
        meant = difflib.get_close_matches(column, absent, cutoff=0.8)
        meant += [
            known
            for known in absent
            if known != "signal" and column.startswith((f"{known} ", f"{known}_id", f"{known}("))
        ]
        if meant and column not in COLUMNS:
            raise InputError(f"{path}: unknown column '{column}'; if it is '{meant[0]}', name it so")


def _entry(cells: dict[str, str], sheet_path: Path, where: str) -> Entry:
    def located(cell: str) -> Path:
        return absolute(sheet_path.parent / Path(cell.replace("\\", "/")).expanduser())

    slide, split = cells.pop("slide"), cells.pop("split")
    if not slide:
        raise InputError(f"{where}: the row names no slide")
    if cells["reference"] and located(cells["reference"]).is_file():
        cells["reference"] = str(located(cells["reference"]))
    split = SPLIT_SPELLINGS.get(split.casefold(), split.casefold())
    if split and split not in SPLITS:
        raise InputError(f"{where}: split '{split}' is none of {', '.join(SPLITS)}")
    cells["label_corner"] = cells["label_corner"].casefold()
    if cells["label_corner"] not in ("", "scan", "canvas"):
        raise InputError(f"{where}: label_corner is scan or canvas, not '{cells['label_corner']}'")
    values: dict[str, Any] = dict(cells)
    for column in ("annotations", "tissue_mask"):
        values[column] = located(cells[column]) if cells[column] else None
    for column in {"mpp", "pixel_aspect"} & cells.keys():
        try:
            values[column] = float(cells[column].replace(",", ".")) if cells[column] else None
        except ValueError:
            raise InputError(f"{where}: {column} '{cells[column]}' is not a number") from None
    return Entry(located(slide), split=split, **values)


def option_source(mpp: float | None) -> str:
    """The `mpp_source` of a scale from the command line. It holds the value, so that a later edit shows."""
    return f"option --mpp {mpp:g}" if mpp else ""


def absolute(path: Path) -> Path:
    """A link to a file keeps its own name: users name slides by linking to them."""
    return path.parent.resolve() / path.name
