"""Points in a CSV file with the columns X and Y, as ImageJ and QuPath write them."""

import math
import re
from pathlib import Path

import numpy as np
import shapely

from ..errors import InputError
from ..files import write_csv
from ..tables import read_table
from .shapes import Annotation


def read_points(path: Path, size_l0: tuple[int, int] | None = None) -> np.ndarray:
    """(N, 2) in the file's order. Given the slide's size, points that are clearly not on it are refused."""
    if not path.is_file():
        raise InputError(f"{path}: no such file of points")
    cells = [(line, row.get(axis, "")) for line, row in read_table(path, ["x", "y"])[1] for axis in "xy"]
    if not cells:
        raise InputError(f"{path} holds no points")
    # 1,234 is a thousand or a little over one; another number in the file has to tell which, by a mark
    # that cannot be for thousands: one with other than three digits after it, or like 1234,567 or 0,123 before it.
    marks = {found[1] for _, cell in cells if (found := re.search(r"([.,])(\d{1,2}|\d{4,})$", cell))}
    marks |= {found[1] for _, cell in cells if (found := re.search(r"(?:\d{4}|[.,]\d{3}|^-?0)([.,])\d+$", cell))}
    if not marks and any(cell.isdigit() for _, cell in cells):
        for line, cell in (each for each in cells if re.fullmatch(r"\d{1,3}\.\d{3}", each[1])):
            raise InputError(
                f"{path}, line {line}: is the dot in '{cell}' a decimal mark? Write the numbers like 1234.5"
            )
    xy = np.array([_number(cell, marks, f"{path}, line {line}") for line, cell in cells]).reshape(-1, 2)
    if size_l0 and np.mean(np.any((xy < 0) | (xy > size_l0), axis=1)) > 0.25:
        raise InputError(f"{path}: many points lie outside the slide's {size_l0[0]} x {size_l0[1]} level-0 pixels")
    return xy


def read_classed_points(path: Path) -> list[Annotation]:
    """Points with their class in the column `class`, or else in `classification`, `label` or `name`."""
    rows = read_table(path, ["x", "y"])[1]
    names = [next(filter(None, map(row.get, ("class", "classification", "label", "name"))), "") for _, row in rows]
    return list(map(Annotation, names, shapely.points(read_points(path))))


def write_points(path: Path, xy: np.ndarray) -> None:
    write_csv(path, ["X", "Y"], ({"X": f"{x:.2f}", "Y": f"{y:.2f}"} for x, y in xy))


def _number(cell: str, decimal_marks: set[str], where: str) -> float:
    digits = "".join(cell.split())
    if "," in digits and len(decimal_marks) != 1:
        raise InputError(f"{where}: is the comma in '{cell}' a decimal mark? Write the numbers like 1234.5")
    digits = digits.replace(".", "").replace(",", ".") if decimal_marks == {","} else digits.replace(",", "")
    try:
        if math.isfinite(number := float(digits)):
            return number
    except ValueError:
        pass
    raise InputError(f"{where}: '{cell}' is not a number")
