"""The mask that a re-stain gives its H&E slide: its files in RUN/registration/<re-stain>/."""

from collections.abc import Sequence
from typing import Literal

import msgspec
import shapely

from ..annotations.geojson import write_geojson
from ..annotations.shapes import IGNORE, REGION, Annotation, name_key, union_of
from ..errors import InputError
from ..files import fingerprint, write_bytes
from ..opening import open_slide
from ..pyramids import add_block, empty_mask, write_label_pyramid
from ..rasters import traced_l0
from ..registration.store import Method, Pair, parts_of
from ..report.overlays import FOUND, LOST, outline_picture
from ..run import Run
from ..sheet import Entry
from ..study import MaskStudy, Study
from .aligned import Aligned, Scans


class MaskRecord(msgspec.Struct, kw_only=True):
    """`thresholds` are the DAB's optical density for each core that has a mask; a section's name is empty."""

    format: Literal[1] = 1
    inputs_digest: str
    thresholds: dict[str, float]


def restain_of(entry: Entry, entries: Sequence[Entry], study: Study) -> Entry | None:
    """The slide whose DAB marks this one's epithelium."""
    if not isinstance(study, MaskStudy) or entry.reference:
        return None
    keys = {name_key(stain) for stain in study.restaining.stains}
    found = [other for other in entries if other.reference == entry.name and name_key(other.stain) in keys]
    found = [other for other in found if other.stain] or found
    if len(found) > 1:
        raise InputError(
            f"{found[0].name} and {found[1].name} could both be cytokeratin: name their stains in the sheet"
        )
    return found[0] if found else None


def gives_mask(part: Pair) -> bool:
    """A section's own re-stain matches it far better than the least that passes for a distant section."""
    record = part.current_record() if part.is_present() else None
    return record is not None and record.quality.is_close()


def aligned_part(
    run: Run, part: Pair, scans: Scans, method: Method, left_out_l0: shapely.Geometry | None = None
) -> Aligned:
    """Where both scans show the core or section, less what the user has marked Ignore* on either."""
    transform = part.transform(method)
    fixed_l0, moving_l0 = (shapely.box(0, 0, *slide.size_l0) for slide in (scans.fixed, scans.moving))
    if part.core and part.core.moving_l0:
        fixed_l0, moving_l0 = part.core.fixed_l0, part.core.moving_l0.envelope
    moving_l0 -= union_of(run.annotations(part.moving), IGNORE)
    if scans.fixed.tissue_l0 is not None:
        fixed_l0 &= shapely.union_all(scans.fixed.tissue_l0)
    area_l0 = (fixed_l0 - union_of(run.annotations(part.fixed), IGNORE)) & transform.shape_to_fixed(moving_l0)
    return Aligned(scans, transform, area_l0 - left_out_l0 if left_out_l0 else area_l0)


def current_mask(run: Run, pair: Pair, study: MaskStudy) -> MaskRecord | None:
    if not all((pair.folder / name).is_file() for name in ("mask.json", "mask.geojson", "mask.ome.tif")):
        return None
    record = msgspec.json.decode((pair.folder / "mask.json").read_bytes(), type=MaskRecord)
    return record if record.inputs_digest == _digest(run, pair, study) else None


def make_mask(run: Run, pair: Pair, study: MaskStudy) -> MaskRecord:
    """Threshold each registered core, or the section. In the GeoJSON, Region* holds the parts that have a mask."""
    (pair.folder / "mask.json").unlink(missing_ok=True)
    settings, parts = study.restaining, [part for part in parts_of(run, pair) if gives_mask(part)]
    with open_slide(pair.fixed) as fixed, open_slide(pair.moving) as moving:
        scans = Scans(fixed, moving, pair.moving.stain_vectors, settings.mpp)
        mask, lost = empty_mask(fixed.size_at(scans.mpp)), empty_mask(fixed.size_at(scans.mpp))
        thresholds, regions_l0 = {}, []
        for part in parts:
            aligned = aligned_part(run, part, scans, settings.registration)
            thresholds[part.core_name] = threshold = round(aligned.threshold(settings), 3)
            regions_l0.append(aligned.area_l0)
            for place, mask_block, lost_block in aligned.masks(threshold, settings):
                add_block(mask, place, mask_block)
                add_block(lost, place, lost_block)
        write_label_pyramid(pair.folder / "mask.ome.tif", mask, scans.mpp)

        l0_per_px = scans.mpp / fixed.mpp
        outlines_l0 = traced_l0(mask, l0_per_px)
        lost_l0 = traced_l0(lost, l0_per_px, 2)
        frames = [Annotation(REGION, region) for region in regions_l0 if region.area]
        frames = frames or [Annotation(IGNORE, shapely.box(0, 0, *fixed.size_l0))]
        frames += [Annotation(IGNORE, shape) for shape in lost_l0]
        with run.rewriting(pair.folder / "mask.geojson"):
            write_geojson(
                pair.folder / "mask.geojson",
                frames + [Annotation(study.classes[0], each) for each in outlines_l0],
                fixed.aspect,
            )
        for part in parts:
            picture = outline_picture(fixed, {FOUND: outlines_l0, LOST: lost_l0}, part.core and part.core.fixed_l0)
            write_bytes(part.folder / "mask.jpg", picture)
    record = MaskRecord(inputs_digest=_digest(run, pair, study), thresholds=thresholds)
    write_bytes(pair.folder / "mask.json", msgspec.json.format(msgspec.json.encode(record)))
    return record


def _digest(run: Run, pair: Pair, study: MaskStudy) -> str:
    parts = [(part.current_record(), part.core and part.core.fixed_l0.wkb) for part in parts_of(run, pair)]
    ignored = [union_of(run.annotations(entry), IGNORE).wkb for entry in (pair.fixed, pair.moving)]
    ignored += [pair.fixed.tissue_mask.read_bytes()] if pair.fixed.tissue_mask else []
    return fingerprint(parts, ignored, study.restaining, study.classes)
