"""Between shapes and pixels. Pixel (row, column) is the square from (column, row) to (column + 1, row + 1)."""

from collections.abc import Iterator
from itertools import groupby, pairwise, starmap
from typing import Any

import contourpy
import numpy as np
import shapely

from .tiling import Tile, tiles_over

TRACE_PX = 1024
MAX_VERTICES = 200_000  # a piece with more is cut at a seam, so that neither memory nor QuPath has to hold it whole


def rasterise(shapes: shapely.Geometry | np.ndarray, size_px: tuple[int, int]) -> np.ndarray:
    """(height, width) booleans: the pixels whose centre lies in any of the shapes.

    OpenCV's own filling takes in the pixels along the edge too, which makes every shape half a pixel wider.
    """
    width, height = size_px
    rings = shapely.get_rings(shapely.orient_polygons(polygons_in(shapes)))
    xy, ring_of = shapely.get_coordinates(rings, return_index=True)
    starts, ends = xy[:-1][np.diff(ring_of) == 0], xy[1:][np.diff(ring_of) == 0]
    # Where each edge crosses each row of centres; the windings are then summed along the rows.
    first_rows, end_rows = np.ceil(np.sort([starts[:, 1], ends[:, 1]], axis=0) - 0.5).clip(0, height).astype(int)
    counts = end_rows - first_rows
    rows = np.arange(counts.sum()) + np.repeat(end_rows - counts.cumsum(), counts)
    (x0, y0), (x1, y1) = np.repeat(starts, counts, axis=0).T, np.repeat(ends, counts, axis=0).T
    columns = np.ceil(x0 + (rows + 0.5 - y0) * (x1 - x0) / (y1 - y0) - 0.5).clip(0, width).astype(int)
    windings = np.zeros((height, width + 1), np.int8)
    np.add.at(windings, (rows, columns), np.sign(y1 - y0).astype(np.int8))
    return windings[:, :-1].cumsum(axis=1, dtype=np.int8) != 0


class Shapes:
    """Outlines in level-0 pixels, to be read by region like a slide."""

    def __init__(self, shapes_l0: shapely.Geometry | np.ndarray) -> None:
        self._tree = shapely.STRtree(polygons_in(shapes_l0))

    def read(self, xy_l0: tuple[float, float], size_px: tuple[int, int], l0_per_px: float) -> np.ndarray:
        near = self._tree.geometries[self._tree.query(shapely.box(*xy_l0, *np.multiply(size_px, l0_per_px) + xy_l0))]
        return rasterise(scaled(near, 1 / l0_per_px, np.divide(xy_l0, -l0_per_px)), size_px)

    def in_tile(self, tile: Tile, l0_per_px: float) -> np.ndarray:
        x0, y0, x1, y1 = tile
        return self.read((x0 * l0_per_px, y0 * l0_per_px), (x1 - x0, y1 - y0), l0_per_px)


def cells_in(
    coarse: np.ndarray, xyxy: Tile, cells_per_px: float, first_cell_xy: tuple[int, int] = (0, 0)
) -> np.ndarray:
    """A region of a finer image, filled with the values of a `coarse` one."""
    rows, columns = (
        ((np.arange(xyxy[axis], xyxy[axis + 2]) + 0.5) * cells_per_px - first_cell_xy[axis]).astype(int)
        for axis in (1, 0)
    )
    return coarse.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")


def traced(mask: Any, tolerance_px: float = 0.5) -> Iterator[shapely.Polygon]:
    """`outlines_of` for a NumPy or Zarr mask of any size: traced in tiles, and joined across their seams."""
    waiting = np.array([], object)
    for top, row in groupby(
        tiles_over(np.array([0, 0, *mask.shape[::-1]]), mask.shape, TRACE_PX), lambda tile: tile[1]
    ):
        on_seams = [waiting]
        for x0, y0, x1, y1 in row:
            if (tile := mask[y0 : y1 + 2, x0 : x1 + 2]).any():
                outlines = scaled(outlines_of(tile, 0), 1, (x0, y0))
                is_inside = np.all((shapely.bounds(outlines) - (x0 + 2, y0 + 2, x1, y1)) * (1, 1, -1, -1) > 0, axis=1)
                yield from _simplified(outlines[is_inside], tolerance_px)
                on_seams.append(outlines[~is_inside])
        joined = polygons_in(shapely.union_all(np.concatenate(on_seams)))
        goes_on = (shapely.bounds(joined)[:, 3] > top + TRACE_PX) & (shapely.get_num_coordinates(joined) < MAX_VERTICES)
        yield from _simplified(joined[~goes_on], tolerance_px)
        waiting = joined[goes_on]
    yield from _simplified(waiting, tolerance_px)


def traced_l0(mask: Any, l0_per_px: float, tolerance_px: float = 0.5) -> np.ndarray:
    """All of a mask's outlines at once, in level-0 pixels."""
    return np.array([scaled(outline, l0_per_px) for outline in traced(mask, tolerance_px)], object)


def outlines_of(mask: np.ndarray, tolerance_px: float = 0.5) -> np.ndarray:
    """A polygon, with its holes, for each piece of a mask. Edges run between the true and the false pixels."""
    (polygons,) = bands_of(np.pad(mask > 0, 1), np.array([0.51, 2]), tolerance_px)  # 0.51: corners do not touch
    return scaled(polygons, 1, -1)


def bands_of(field: np.ndarray, levels: np.ndarray, tolerance_px: float) -> list[np.ndarray]:
    """The polygons in which a field lies between each level and the next. NaN belongs to none."""
    tracer = contourpy.contour_generator(z=field, fill_type=contourpy.FillType.ChunkCombinedOffsetOffset)
    bands = []
    for (xy,), (rings,), (polygons,) in starmap(tracer.filled, pairwise(levels)):  # type: ignore[misc]
        band = (
            [] if xy is None else shapely.from_ragged_array(shapely.GeometryType.POLYGON, xy + 0.5, (rings, polygons))
        )
        bands.append(_simplified(band, tolerance_px))
    return bands


def polygons_in(shapes: shapely.Geometry | np.ndarray) -> np.ndarray:
    """The parts that have an area."""
    parts = shapely.get_parts(shapely.get_parts(shapes))
    return parts[shapely.area(parts) > 0]


def scaled(shapes: shapely.Geometry | np.ndarray, factor: float, offset_xy: object = 0) -> np.ndarray:
    return shapely.transform(shapes, lambda xy: xy * factor + offset_xy)


def _simplified(polygons: np.ndarray | list, tolerance_px: float) -> np.ndarray:
    return polygons_in(shapely.simplify(polygons, tolerance_px, preserve_topology=False))
