"""Opening a slide as its row of the sheet describes it."""

import numpy as np
import shapely

from .annotations.formats import Canvas, read_annotations
from .annotations.shapes import stretched
from .cohort import plain_stem
from .errors import InputError
from .rasters import rasterise, scaled
from .sheet import Entry
from .slides import Slide
from .tissue import TISSUE_MPP, tissue_mask


def open_slide(entry: Entry, finest_mpp: float = 0.0) -> Slide:
    """With the user's own tissue outlines, if the sheet names any."""
    slide = Slide(entry.slide, entry.mpp, finest_mpp)
    if entry.tissue_mask:
        outlines = read_annotations(entry.tissue_mask, canvas_of(slide), ["tissue"], counts_from=entry.label_corner)
        slide.tissue_l0 = np.array([each.shape_l0 for each in stretched(outlines, slide.aspect)], object)
        if not shapely.area(slide.tissue_l0 & shapely.box(0, 0, *slide.size_l0)).any():
            raise InputError(f"{entry.tissue_mask} outlines no part of {entry.slide.name}")
    return slide


def canvas_of(slide: Slide) -> Canvas:
    return Canvas(slide.stored_size, plain_stem(slide.path), slide.canvas_origin, slide.properties)


def tissue_of(slide: Slide, overview: np.ndarray | None = None) -> np.ndarray:
    """The tissue mask at TISSUE_MPP: the user's own, or else found in the `overview` at that scale."""
    if slide.tissue_l0 is not None:
        return rasterise(scaled(slide.tissue_l0, slide.mpp / TISSUE_MPP), slide.size_at(TISSUE_MPP))
    return tissue_mask(slide.overview(TISSUE_MPP) if overview is None else overview, TISSUE_MPP)
