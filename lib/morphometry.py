"""Sizes and densities of outlined objects."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import shapely

from .annotations.shapes import EVERYWHERE, Labels, object_outline
from .tissue import TISSUE_MPP, area_mm2


def object_table(objects: Labels, classes: Sequence[str], mpp: float) -> pd.DataFrame:
    """A row for each object. The diameter is that of the circle of equal area; a box counts as its ellipse."""
    boxes = objects.boxes_l0
    areas_um2 = np.array([object_outline(shape).area for shape in objects.outlines_l0]) * mpp**2
    areas_um2[boxes.is_point] = np.nan
    return pd.DataFrame(
        {
            "object": np.arange(1, len(boxes) + 1),
            "class": np.array(classes)[boxes.classes],
            "x_px": boxes.centres[:, 0],
            "y_px": boxes.centres[:, 1],
            "width_um": boxes.sizes[:, 0] * mpp,
            "height_um": boxes.sizes[:, 1] * mpp,
            "diameter_um": 2 * np.sqrt(areas_um2 / np.pi),
            "area_um2": areas_um2,
        }
    ).round(1)


def count_table(
    objects: pd.DataFrame,
    classes: Sequence[str],
    tissue: np.ndarray,
    compartments_l0: Mapping[str, shapely.Geometry],
    left_out_l0: shapely.Geometry,
    mpp: float,
) -> pd.DataFrame:
    """A row for each class in all the `tissue` and in each compartment, less the area that is `left_out_l0`."""
    cells_l0 = (np.argwhere(tissue)[:, ::-1] + 0.5) * TISSUE_MPP / mpp
    rows = []
    for region, outline in {"tissue": EVERYWHERE, **compartments_l0}.items():
        measured = outline - left_out_l0
        shapely.prepare(measured)
        region_mm2 = area_mm2(shapely.contains_xy(measured, *cells_l0.T), TISSUE_MPP)
        inside = objects[shapely.contains_xy(measured, objects["x_px"].to_numpy(), objects["y_px"].to_numpy())]
        for name in classes:
            counted = inside[inside["class"] == name]
            rows.append(
                {
                    "class": name,
                    "region": region,
                    "count": len(counted),
                    "region_area_mm2": region_mm2,
                    "density_per_mm2": len(counted) / region_mm2 if region_mm2 else np.nan,
                    "mean_diameter_um": counted["diameter_um"].mean(),
                    "sd_diameter_um": counted["diameter_um"].std(),
                    "median_diameter_um": counted["diameter_um"].median(),
                    "mean_area_um2": counted["area_um2"].mean(),
                }
            )
    return pd.DataFrame(rows).round(3)
