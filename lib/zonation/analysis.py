"""One slide's zonation, from its vessels to its files."""

from pathlib import Path

import numpy as np
import shapely
from scipy import ndimage

from ..annotations.geojson import write_geojson
from ..annotations.shapes import Annotation
from ..parallel import on_a_core
from ..pyramids import write_label_pyramid
from ..rasters import bands_of, outlines_of, rasterise, scaled
from ..slides import Slide
from ..study import Zonation
from .lobuli import Zoning, zone_tissue, zones_of
from .section import GRID_MPP, Section
from .vessels import Vessels


def zone_slide(slide: Slide, section: Section, vessels: Vessels, settings: Zonation) -> Zoning:
    vessels = (
        vessels.fitted(slide, section, settings.portal_margin_um)
        if settings.origin == "outline"
        else vessels.as_points()
    )
    px_per_l0 = slide.mpp / GRID_MPP
    tissue = section.tissue & rasterise(scaled(vessels.area_l0, px_per_l0), slide.size_at(GRID_MPP))
    return on_a_core(zone_tissue, tissue, scaled(vessels.shapes_l0, px_per_l0), vessels.is_central)


def save_zoning(folder: Path, zoning: Zoning, section: Section, zone_count: int, slide: Slide) -> None:
    """Label images at GRID_MPP, and the same as polygons for QuPath."""
    _save_lobuli(folder, zoning, slide)
    on_a_core(_save_zones, folder, zoning, section, zone_count, slide)


def _save_lobuli(folder: Path, zoning: Zoning, slide: Slide) -> None:
    write_label_pyramid(folder / "lobuli.ome.tif", zoning.lobuli, GRID_MPP)
    l0_per_px, cut = GRID_MPP / slide.mpp, zoning.cut_lobuli
    lobuli = []
    for number, box in enumerate(ndimage.find_objects(zoning.lobuli), start=1):
        if box:
            own = zoning.lobuli[box] == number
            outlines = scaled(outlines_of(own, 0.75 if own.sum() > 50 else 0), 1, (box[1].start, box[0].start))
            shape_l0 = scaled(shapely.multipolygons(outlines) if len(outlines) != 1 else outlines[0], l0_per_px)
            lobuli.append(Annotation("cut lobulus" if number in cut else "lobulus", shape_l0, title=str(number)))
    write_geojson(folder / "lobuli.geojson", lobuli, slide.aspect)


def _save_zones(folder: Path, zoning: Zoning, section: Section, zone_count: int, slide: Slide) -> None:
    write_label_pyramid(folder / "zones.ome.tif", zones_of(zoning.portality, zone_count) * ~section.is_gap, GRID_MPP)
    portality = np.ma.masked_array(zoning.portality, section.is_gap.copy())  # contourpy adds the NaNs to this mask
    bands = bands_of(portality, np.linspace(0, 1, zone_count + 1), 0.3)
    zones = (
        Annotation(f"zone {zone}", shapely.multipolygons(scaled(band, GRID_MPP / slide.mpp)))
        for zone, band in enumerate(bands, start=1)
        if len(band)
    )
    write_geojson(folder / "zones.geojson", zones, slide.aspect)
