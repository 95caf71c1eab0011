"""How far a mask's edge lies from a pathologist's points on the border, as in Brázdil et al.'s Table 3."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import shapely

from ..annotations.shapes import BORDER, union_of
from ..mask_metrics import border_distances
from ..opening import open_slide
from ..pyramids import mask_from
from ..rasters import traced_l0
from ..registration.store import METHODS, Pair, parts_of
from ..run import Run
from ..study import MaskStudy
from .aligned import Scans
from .restains import aligned_part, gives_mask

REACH_UM = 200  # the masks are made anew, this far around the points


def border_rows(run: Run, pair: Pair, study: MaskStudy) -> Iterator[dict[str, object]]:
    """A row for each core with points and each registration method that it has."""
    points_l0 = shapely.get_parts(union_of(run.annotations(pair.fixed), BORDER))
    points_l0 = points_l0[shapely.get_dimensions(points_l0) == 0]
    if not len(points_l0):
        return
    with open_slide(pair.fixed) as fixed, open_slide(pair.moving) as moving:
        scans = Scans(fixed, moving, pair.moving.stain_vectors, study.restaining.mpp)
        for part in (part for part in parts_of(run, pair) if gives_mask(part)):
            for method in METHODS if part.is_refined() else METHODS[1:]:
                aligned = aligned_part(run, part, scans, method)
                if not len(inside_l0 := points_l0[shapely.contains(aligned.area_l0, points_l0)]):
                    continue
                threshold = aligned.threshold(study.restaining)
                near = replace(
                    aligned,
                    area_l0=aligned.area_l0 & shapely.multipoints(inside_l0).envelope.buffer(REACH_UM / fixed.mpp),
                )
                mask = mask_from(
                    (each[:2] for each in near.masks(threshold, study.restaining)), fixed.size_at(scans.mpp)
                )
                outlines_l0 = traced_l0(mask, near.l0_per_px)
                errors_um = border_distances(shapely.get_coordinates(inside_l0), outlines_l0) * fixed.mpp
                yield {
                    "slide": pair.fixed.name,
                    "core": part.core_name,
                    "method": method,
                    "points": len(errors_um),
                    "mean_um": errors_um.mean(),
                    "median_um": np.median(errors_um),
                    "mean_squared_um2": np.mean(errors_um**2),
                }
