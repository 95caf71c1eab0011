"""Between shapes and pixels. Pixel (row, column) is the square from (column, row) to (column + 1, row + 1)."""

import contourpy
import numpy as np
import shapely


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


def outlines_of(mask: np.ndarray, tolerance_px: float = 0.5) -> np.ndarray:
    """A polygon, with its holes, for each piece of a mask. Edges run between the true and the false pixels."""
    (polygons,) = bands_of(np.pad(mask > 0, 1), np.array([0.51, 2]), tolerance_px)  # 0.51: corners do not touch
    return shapely.transform(polygons, lambda xy: xy - 1)


def bands_of(field: np.ndarray, levels: np.ndarray, tolerance_px: float) -> list[np.ndarray]:
    """The polygons in which a field lies between each level and the next. NaN belongs to none."""
    tracer = contourpy.contour_generator(
        z=np.ma.masked_invalid(field.astype(float)), fill_type=contourpy.FillType.ChunkCombinedOffsetOffset
    )
    bands = []
    for (xy,), (rings,), (polygons,) in tracer.multi_filled(levels):  # type: ignore[misc]
        band = (
            [] if xy is None else shapely.from_ragged_array(shapely.GeometryType.POLYGON, xy + 0.5, (rings, polygons))
        )
        bands.append(polygons_in(shapely.simplify(band, tolerance_px, preserve_topology=False)))
    return bands


def polygons_in(shapes: shapely.Geometry | np.ndarray) -> np.ndarray:
    """The parts that have an area."""
    parts = shapely.get_parts(shapely.get_parts(shapes))
    return parts[shapely.area(parts) > 0]


def scaled(shapes: shapely.Geometry | np.ndarray, factor: float, offset_xy: object = 0) -> np.ndarray:
    return shapely.transform(shapes, lambda xy: xy * factor + offset_xy)
