"""A registered marker in epithelium and in stroma, and by its distance from their border."""

from collections.abc import Sequence

import cv2
import numpy as np
import pandas as pd
import shapely

from ..annotations.shapes import Labels
from ..errors import InputError
from ..opening import open_slide
from ..parallel import map_in_order
from ..rasters import cells_in
from ..registration.store import Pair, parts_of
from ..run import Run
from ..slides import Slide
from ..stains import separate
from ..study import Markers, MaskStudy
from ..tiling import Tile
from ..tissue import disc
from .aligned import Aligned, Scans
from .compartments import EPITHELIUM, GRID_MPP, NEITHER, STROMA, Compartments
from .dab import dab_amount, dab_background, lost_tissue
from .restains import aligned_part

MIN_NUCLEUS_CONTRAST = 0.04


def measure_marker(
    run: Run, study: MaskStudy, pair: Pair, moving: Slide, labels: Labels
) -> tuple[pd.DataFrame, np.ndarray, list[str]]:
    """The table of all cores; the H&E's outlines on the marker's slide; and the cores that failed or were lost."""
    tables, unmeasured = [], []
    outlines_l0: list[shapely.Geometry] = []
    with open_slide(pair.fixed) as fixed:
        scans = Scans(fixed, moving, pair.moving.stain_vectors, study.restaining.mpp)
        compartments = Compartments(fixed, labels.outlines_l0)
        for part in parts_of(run, pair):
            if part.core and part.status() in ("failed", "lost"):
                unmeasured.append(part.core_name)
                continue
            aligned = aligned_part(run, part, scans, study.restaining.registration, labels.unlabelled_l0)
            tables.append(marker_table(compartments, aligned, study.markers).assign(core=part.core_name))
            shown = labels.outlines_l0[shapely.intersects(aligned.area_l0, labels.outlines_l0)]
            outlines_l0 += map(aligned.transform.shape_to_moving, shown)
    if not tables:
        raise InputError(f"no core of {pair.moving.name} is registered: see {pair.folder}")
    return with_rates(pd.concat(tables)), np.array(outlines_l0, object), unmeasured


def marker_table(compartments: Compartments, aligned: Aligned, settings: Markers) -> pd.DataFrame:
    """A row for each compartment as a whole, and one for each of its bands."""
    edges_um, mpp = sorted(set(settings.bands_um)), aligned.scans.mpp
    bin_count = 3 * (len(edges_um) + 1)
    threshold = round(dab_background(aligned.dab_sample(), 50) + settings.min_dab, 3)

    def tile_counts(tile: Tile) -> np.ndarray:
        """(4, bins): pixels, positive pixels, nuclei and positive nuclei."""
        he, marker, inner = aligned.densities(tile)
        bins = _bands(compartments, tile, mpp, edges_um) * (aligned.inside(tile) & ~lost_tissue(he, marker, mpp)[inner])
        # Brown takes more blue than red; a dark grey nucleus does not.
        dab = dab_amount(marker, aligned.scans.vectors) * (marker[..., 2] > marker[..., 0])
        is_nucleus = nucleus_centres(separate(marker, aligned.scans.vectors).sum(axis=2), mpp)[inner]
        is_brown = cv2.GaussianBlur(dab, (0, 0), 1 / mpp)[inner] > threshold
        chosen = (bins.ravel(), bins[dab[inner] > threshold], bins[is_nucleus], bins[is_nucleus & is_brown])
        return np.array([np.bincount(each, minlength=bin_count) for each in chosen])

    counts = sum(map_in_order(tile_counts, aligned.tiles()), np.zeros((4, bin_count), int)).T.reshape(3, -1, 4)
    bands = [f"{low:g} to {high:g}" for low, high in zip([0, *edges_um], edges_um, strict=False)] + [
        f"over {edges_um[-1]:g}"
    ]
    rows = [
        (name, band, *values)
        for name, kind in (("epithelium", EPITHELIUM), ("stroma", STROMA))
        for band, values in zip(["all", *bands], [counts[kind].sum(axis=0), *counts[kind]], strict=True)
    ]
    table = pd.DataFrame(
        rows, columns=["compartment", "distance_um", "area_um2", "dab_area_um2", "nuclei", "positive_nuclei"]
    )
    return table.assign(
        area_um2=table["area_um2"] * mpp**2, dab_area_um2=table["dab_area_um2"] * mpp**2, dab_threshold=threshold
    )


def _bands(compartments: Compartments, tile: Tile, mpp: float, edges_um: Sequence[float]) -> np.ndarray:
    """For each pixel at `mpp`: its kind times the number of bands, plus its band of distance to the other kind."""
    margin = int(edges_um[-1] / GRID_MPP) + 2
    x0, y0, x1, y1 = (
        (np.floor(np.multiply(tile, mpp / GRID_MPP)) + np.array([-1, -1, 1, 1]) * margin).astype(int).tolist()
    )
    kinds = compartments.kinds((x0, y0, x1, y1))
    to_epithelium, to_stroma = (
        cv2.distanceTransform((kinds != kind).view(np.uint8), cv2.DIST_L2, 0) for kind in (EPITHELIUM, STROMA)
    )
    bands = np.digitize((np.where(kinds == STROMA, to_epithelium, to_stroma) - 0.5) * GRID_MPP, edges_um)
    coarse = np.where(kinds == NEITHER, 0, 1 + bands).astype(np.uint8)
    bands = cells_in(coarse, tile, mpp / GRID_MPP, (x0, y0))
    # The compartment is taken at full resolution: a cell on the border belongs to one side.
    kinds = STROMA + compartments.epithelium.in_tile(tile, mpp / compartments.slide.mpp)
    return np.where(bands == 0, 0, kinds * (len(edges_um) + 1) + bands - 1)


def with_rates(counts: pd.DataFrame) -> pd.DataFrame:
    area_mm2 = counts["area_um2"].where(counts["area_um2"] > 0) / 1e6
    return counts.assign(
        dab_share=(counts["dab_area_um2"] / 1e6 / area_mm2).round(4),
        nuclei_per_mm2=counts["nuclei"] / area_mm2,
        positive_nuclei_per_mm2=counts["positive_nuclei"] / area_mm2,
    ).round(dict.fromkeys(["area_um2", "dab_area_um2", "nuclei_per_mm2", "positive_nuclei_per_mm2"], 1))


def nucleus_centres(stain: np.ndarray, mpp: float) -> np.ndarray:
    """True at one pixel of each dark blob of a nucleus's size. Peaks keep apart the nuclei that touch."""
    blobs = cv2.GaussianBlur(stain, (0, 0), 1.6 / mpp) - cv2.GaussianBlur(stain, (0, 0), 4 / mpp)
    return (blobs >= cv2.dilate(blobs, disc(3.5 / mpp))) & (blobs > MIN_NUCLEUS_CONTRAST)
