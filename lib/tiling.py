"""Laying overlapping windows over tissue."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

STRIDE_PX = 16  # windows start and end on the network's grid, so that neighbours see an object alike
UNET_STRIDE_PX = 32


Tile = tuple[int, int, int, int]  # left, top, right, bottom


class Window(NamedTuple):
    """What is read (`xyxy`), and the `core_xyxy` that it answers for. Cores never overlap."""

    xyxy: Tile
    core_xyxy: Tile


def windows_over(
    mask: np.ndarray, px_per_cell: float, window_px: int, overlap_px: int, shift_px: int = 0
) -> list[Window]:
    """Windows of at most `window_px` whose cores cover every true cell of `mask`, each shrunk to its tissue.

    A window reaches half the overlap past its core, so an object no wider than `overlap_px` is whole in the
    window that has its centre. `shift_px` moves the grid up and left.
    """
    margin = round_up_to_stride(overlap_px / 2)
    pitch = max(STRIDE_PX, (window_px - 2 * margin) // STRIDE_PX * STRIDE_PX)
    height, width = (math.ceil(cells * px_per_cell) for cells in mask.shape)
    windows = []
    for top in range(-shift_px, height, pitch):
        for left in range(-shift_px, width, pitch):
            row, column = max(0, int(top / px_per_cell)), max(0, int(left / px_per_cell))
            last_row, last_column = (max(0, math.ceil((edge + pitch) / px_per_cell)) for edge in (top, left))
            cells = mask[row:last_row, column:last_column]
            if cells.any():
                x0, x1 = _span(column + np.flatnonzero(cells.any(axis=0)), px_per_cell, left, pitch)
                y0, y1 = _span(row + np.flatnonzero(cells.any(axis=1)), px_per_cell, top, pitch)
                windows.append(Window((x0 - margin, y0 - margin, x1 + margin, y1 + margin), (x0, y0, x1, y1)))
    return windows


def tiles_over(xyxy: np.ndarray, shape: tuple[int, ...], side_px: int = 2048) -> list[Tile]:
    """Tiles that do not overlap, row by row, over the part of a box that lies in an image of this `shape`."""
    x0, y0, x1, y1 = np.clip([*np.floor(xyxy[:2]), *np.ceil(xyxy[2:])], 0, shape[1::-1] * 2).astype(int).tolist()
    corners = product(range(y0, y1, side_px), range(x0, x1, side_px))
    return [(x, y, min(x + side_px, x1), min(y + side_px, y1)) for y, x in corners]


def _span(cells: np.ndarray, px_per_cell: float, start: int, length: int) -> tuple[int, int]:
    """The part of one side of a grid square that holds `cells`, in whole strides."""
    before = int(cells[0] * px_per_cell - start) // STRIDE_PX * STRIDE_PX
    return start + max(0, before), start + min(length, round_up_to_stride((cells[-1] + 1) * px_per_cell - start))


def round_up_to_stride(length_px: float) -> int:
    return math.ceil(length_px / STRIDE_PX) * STRIDE_PX
