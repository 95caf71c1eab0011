"""CSV files as people and spreadsheets save them."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from .errors import InputError
from .files import FORMULA, check_size

MAX_TABLE_MB = 100

Row = tuple[int, dict[str, str]]  # its line number, and its cells by column


def read_table(path: Path, required: Sequence[str]) -> tuple[list[str], list[Row]]:
    """The header in lower case, and the rows below it. The header is the first row with the `required` cells."""
    check_size(path, MAX_TABLE_MB)
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from error
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [_plain(cell.strip()) for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}") from error
        for index, (_, first_cells) in enumerate(lines):
            header = [cell.casefold() for cell in first_cells]
            if set(required) <= set(header):
                body = [(line, cells) for line, cells in lines[index + 1 :] if any(cells) and cells != first_cells]
                return header, _rows(header, body, path)
    raise InputError(f"{path}: no column {' and '.join(map(repr, required))} in the header")


def _plain(cell: str) -> str:
    """Undoes `files.as_text`."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell


def _rows(header: list[str], body: list[tuple[int, list[str]]], path: Path) -> list[Row]:
    for column in header:
        if column and header.count(column) > 1:
            raise InputError(f"{path}: the column '{column}' is there twice")
    for line, cells in body:
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {line}: more cells than columns; is a comma in a cell unquoted?")
    return [(line, dict(zip(header, cells, strict=False))) for line, cells in body]
