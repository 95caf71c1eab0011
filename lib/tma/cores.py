"""A slide's cores in a run: RUN/cores/<slide>.geojson, which users may correct."""

import re
from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np
import shapely

from ..annotations.geojson import read_geojson, write_geojson
from ..annotations.shapes import IGNORE, Annotation, name_key, union_of
from ..errors import InputError
from ..files import fingerprint, write_bytes
from ..opening import open_slide
from ..rasters import rasterise, scaled
from ..run import Run
from ..sheet import Entry
from ..slides import Slide
from ..tissue import TISSUE_MPP

MARGIN = 1.2  # of a core's outline, in radii
MAX_SHARE_OUTSIDE, MIN_ARRAY_CORES = 0.1, 9


class Core(NamedTuple):
    name: str
    outline_l0: shapely.Geometry
    is_ignored: bool = False


def cores_of(run: Run, entry: Entry) -> list[Core]:
    """No cores, unless the slide is a TMA. A core is ignored by its class, or by an Ignore* label over its centre."""
    if not (path := run.path("cores", entry, ".geojson")).is_file():
        return []
    features, ignored_l0 = read_geojson(path, entry.stretch), union_of(run.annotations(entry), IGNORE)
    for title, count in Counter(each.title.casefold() for each in features).items():
        if count > 1 or not re.fullmatch(r"\w[\w -]*", title):
            raise InputError(f"{path}: each core needs a name of its own, like A-1, which '{title}' is not")
    return [
        Core(title, shape, name_key(name) == name_key(IGNORE) or ignored_l0.contains(shape.centroid))
        for name, shape, _, title in features
    ]


def dearray(run: Run, entry: Entry, slide: Slide, tissue: np.ndarray, reference: Entry | None) -> str:
    """Find and name the cores. In a second scan of a TMA, they take the names that they have in the reference."""
    from .finding import CORE_MPP, find_cores, look_at, tissue_evidence  # these load SciPy, which most steps do without
    from .grid import grid_names, pair_cores

    path = run.path("cores", entry, ".geojson")
    if run.is_edited(path):
        return f"{len(cores_of(run, entry))} cores, as you edited them"
    evidence = tissue_evidence(slide.overview(CORE_MPP))
    centres_px, radius_px = find_cores(evidence)
    if not len(centres_px):
        raise InputError(f"{entry.slide}: no cores were found; is it a tissue microarray, and is its scale right?")
    centres_l0, radius_l0 = centres_px * CORE_MPP / slide.mpp, radius_px * CORE_MPP / slide.mpp
    if reference and reference.mpp and (known := cores_of(run, reference)):
        known_um = shapely.get_coordinates([core.outline_l0.centroid for core in known]) * reference.mpp
        with open_slide(reference, CORE_MPP) as fixed:
            images = tissue_evidence(fixed.overview(CORE_MPP)), evidence
        first, second = (partial(look_at, image) for image in images)
        partners = pair_cores(known_um, centres_l0 * slide.mpp, (first, second))
        names = [known[partner].name if partner >= 0 else f"extra-{index}" for index, partner in enumerate(partners)]
        lost = [core.name for core in known if core.name not in names]
        summary = f", {np.sum(partners >= 0)} of them paired" + (f"; lost: {', '.join(lost)}" if lost else "")
    else:
        names, summary = grid_names(centres_l0), ""

    # Where cores nearly touch, each outline ends halfway to the next.
    frame = shapely.box(0, 0, *slide.size_l0)
    outlines = shapely.buffer(shapely.points(centres_l0), MARGIN * radius_l0) & frame
    if len(outlines) > 1:
        outlines &= shapely.get_parts(
            shapely.voronoi_polygons(shapely.multipoints(centres_l0), extend_to=frame, ordered=True)
        )
    inside = rasterise(scaled(outlines, slide.mpp / TISSUE_MPP), slide.size_at(TISSUE_MPP))
    share_outside = np.sum(tissue & ~inside) / max(1, tissue.sum())
    rims = shapely.get_coordinates(shapely.segmentize(outlines, radius_l0 / 10)) * slide.mpp / TISSUE_MPP
    rims_on_tissue = tissue[*np.minimum(rims, np.subtract(tissue.shape[::-1], 1)).astype(int).T[::-1]].mean()
    if len(names) < MIN_ARRAY_CORES and max(share_outside, rims_on_tissue / 2) > MAX_SHARE_OUTSIDE:
        raise InputError(f"{entry.slide} does not look like a tissue microarray: name it without --tma")
    if share_outside > MAX_SHARE_OUTSIDE:
        summary += f"; {share_outside:.0%} of the tissue lies outside them, and is left out"
    features = [Annotation("core", outline, title=name) for outline, name in zip(outlines, names, strict=True)]
    with run.rewriting(path):
        write_geojson(
            path, sorted(features, key=lambda each: [part.zfill(4) for part in each.title.split("-")]), slide.aspect
        )
    if reference:
        write_bytes(run.path("receipts/pairing", entry, ".txt"), _layout(cores_of(run, reference)).encode())
    return f"{len(names)} cores{summary}"


def partner_cores(run: Run, entry: Entry, reference: Entry, reference_cores: list[Core]) -> dict[str, Core]:
    """A second scan's cores by name. Unless the user has set them, the names must be the reference's present ones."""
    path, receipt = run.path("cores", entry, ".geojson"), run.path("receipts/pairing", entry, ".txt")
    if (
        receipt.is_file()
        and path.is_file()
        and not run.is_edited(path)
        and receipt.read_text() != _layout(reference_cores)
    ):
        raise InputError(f"the cores of {reference.name} have changed: run 01_prepare_data.py {run.folder} first")
    return {core.name: core for core in cores_of(run, entry)}


def _layout(cores: list[Core]) -> str:
    return fingerprint(sorted((core.name, *np.round(core.outline_l0.bounds, -1).tolist()) for core in cores))


def areas_of(run: Run, entry: Entry, size_l0: tuple[int, int]) -> dict[str, shapely.Geometry]:
    """What is scored and measured by itself: each core that is not ignored, or the whole slide under no name."""
    cores = cores_of(run, entry)
    return (
        {core.name: core.outline_l0 for core in cores if not core.is_ignored}
        if cores
        else {"": shapely.box(0, 0, *size_l0)}
    )
