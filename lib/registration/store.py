"""A pair's folder in a run: RUN/registration/<moving>/."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import shapely

from ..affine import scaling
from ..annotations.points import read_points, write_points
from ..errors import InputError
from ..files import file_digest, fingerprint, write_bytes
from ..messages import say
from ..report.alignment import alignment_pictures
from ..run import Run
from ..sheet import Entry
from ..slides import Slide
from ..stains import given_stains
from ..tma.cores import cores_of, partner_cores
from .guides import affine_through
from .pair import Quality, Registration, register_pair
from .transform import Transform
from .views import NoTissueError

PointKind = Literal["guides", "landmarks"]
Method = Literal["nuclei", "whole tissue"]
METHODS: tuple[Method, ...] = ("nuclei", "whole tissue")
SIDES = ("fixed", "moving")


class Record(msgspec.Struct, kw_only=True):
    format: Literal[1] = 1
    fixed: str
    fixed_size_l0: tuple[int, int]
    inputs_digest: str
    quality: Quality


class CorePair(NamedTuple):
    name: str
    fixed_l0: shapely.Geometry
    moving_l0: shapely.Geometry | None  # None if the core is lost


@dataclass(frozen=True)
class Pair:
    """Two slides, or one core of each. Either way, transforms are between the whole slides' level-0 pixels."""

    fixed: Entry
    moving: Entry
    folder: Path
    core: CorePair | None = None

    @property
    def core_name(self) -> str:
        return self.core.name if self.core else ""

    def register(self, fixed: Slide, moving: Slide) -> Record:
        """Unless that has been done already."""
        if record := self.current_record():
            return record
        slides = fixed, moving
        if self.core and self.core.moving_l0:
            slides = fixed.cropped(self.core.fixed_l0.bounds), moving.cropped(self.core.moving_l0.bounds)
        stains = given_stains(self.fixed.stain_vectors), given_stains(self.moving.stain_vectors)
        try:
            registration = register_pair(*slides, self.points("guides"), stains)
        except NoTissueError:
            if not self.core:
                raise
            return self._save_record(Quality(status="failed", score=0.0, method="whole tissue"), fixed.size_l0)
        if self.core and not registration.quality.is_close():
            # An array offers many chances of a wrong match, and its cores are cut from one section or from close ones.
            registration.quality.status = "failed"
        return self._save(registration, [scaling(1, slide.corner_l0) for slide in slides], fixed.size_l0)

    def is_present(self) -> bool:
        return not self.core or bool(self.core.moving_l0)

    def status(self) -> str:
        if not self.is_present():
            return "lost"
        return record.quality.status if (record := self.current_record()) else "not registered"

    def is_registered(self) -> bool:
        return self.status() in ("ok", "guided")

    def is_refined(self) -> bool:
        return (self.folder / "whole_tissue.npz").is_file()

    def keep_points(self, kind: PointKind, fixed_xy_l0: np.ndarray, moving_xy_l0: np.ndarray) -> None:
        """They stay with the pair for later calls. The names say whose points they are, should the reference change."""
        if kind == "guides":
            affine_through(fixed_xy_l0, moving_xy_l0)
        elif len(fixed_xy_l0) != len(moving_xy_l0):
            counts = f"{len(fixed_xy_l0)} and {len(moving_xy_l0)}"
            say(f"{self.moving.name}: {counts} landmarks; they pair row by row, so only the last may be missing")
        for path, xy in zip(self._point_paths(kind), (fixed_xy_l0, moving_xy_l0), strict=True):
            write_points(path, xy)

    def points(self, kind: PointKind) -> tuple[np.ndarray, np.ndarray] | None:
        fixed_path, moving_path = self._point_paths(kind)
        return (read_points(fixed_path), read_points(moving_path)) if fixed_path.is_file() else None

    def _save(self, registration: Registration, frames: list[np.ndarray], fixed_size_l0: tuple[int, int]) -> Record:
        """A failed pair keeps its pictures but no transform, nor anything that an earlier one carried over."""
        for name in (
            "quality.json",
            "transform.npz",
            "whole_tissue.npz",
            "mask.jpg",
            "points.csv",
            "annotations.geojson",
        ):
            (self.folder / name).unlink(missing_ok=True)
        for name, picture in alignment_pictures(registration).items():
            write_bytes(self.folder / f"{name}.jpg", picture)
        if registration.quality.status != "failed":
            registration.transform.reframed(*frames).save(self.folder / "transform.npz")
        if registration.quality.method == "nuclei":
            registration.unrefined.reframed(*frames).save(self.folder / "whole_tissue.npz")
        return self._save_record(registration.quality, fixed_size_l0)

    def _save_record(self, quality: Quality, fixed_size_l0: tuple[int, int]) -> Record:
        record = Record(
            fixed=self.fixed.name,
            fixed_size_l0=fixed_size_l0,
            inputs_digest=self._digest(),
            quality=quality,
        )
        write_bytes(self.folder / "quality.json", msgspec.json.format(msgspec.json.encode(record)))
        return record

    def current_record(self) -> Record | None:
        """None unless the pair was registered from the slides, scales, stains and guides that it has now."""
        path = self.folder / "quality.json"
        if not all(each.is_file() for each in (path, self.fixed.slide, self.moving.slide)):
            return None
        record = msgspec.json.decode(path.read_bytes(), type=Record)
        is_whole = record.quality.status == "failed" or (self.folder / "transform.npz").is_file()
        return record if is_whole and record.inputs_digest == self._digest() else None

    def transform(self, method: Method = "nuclei") -> Transform:
        """The way to carry anything between the two slides. It refuses a failed pair."""
        if (record := self.current_record()) is None:
            raise InputError(f"{self.moving.name} is not registered, or has changed since: run 02_register.py first")
        if (quality := record.quality).status == "failed":
            raise InputError(
                f"{self.moving.name} could not be registered to {self.fixed.name} (quality {quality.score:.2f}): see "
                f"{self.folder / 'checkerboard.jpg'}, and if they do belong together, give --guides"
            )
        is_unrefined = method == "whole tissue" and self.is_refined()
        return Transform.load(self.folder / ("whole_tissue.npz" if is_unrefined else "transform.npz"))

    def _point_paths(self, kind: PointKind) -> list[Path]:
        return [self.folder / kind / self.fixed.name / f"{side}.csv" for side in SIDES]

    def _digest(self) -> str:
        slides = [(file_digest(entry.slide), entry.mpp, entry.stain_vectors) for entry in (self.fixed, self.moving)]
        guides = [path.read_bytes() for path in self._point_paths("guides") if path.is_file()]
        return fingerprint(slides, guides, *(outline and outline.bounds for outline in (self.core or ())[1:]))


def pairs_of(run: Run, entries: list[Entry]) -> list[Pair]:
    return [pair_of(run, entries, entry) for entry in entries if entry.reference]


def pair_of(run: Run, entries: list[Entry], moving: Entry) -> Pair:
    fixed = next(entry for entry in entries if entry.name == moving.reference)
    return Pair(fixed, moving, run.path("registration", moving, ""))


def parts_of(run: Run, pair: Pair) -> list[Pair]:
    """What is registered by itself: each core that neither scan has ignored, or else the whole pair."""
    fixed_cores = cores_of(run, pair.fixed)
    moving_cores = partner_cores(run, pair.moving, pair.fixed, fixed_cores)
    if not fixed_cores or not moving_cores:
        return [pair]
    partners = [(core, moving_cores.get(core.name)) for core in fixed_cores]
    return [
        replace(
            pair,
            folder=pair.folder / "cores" / core.name,
            core=CorePair(core.name, core.outline_l0, other and other.outline_l0),
        )
        for core, other in partners
        if not core.is_ignored and not (other and other.is_ignored)
    ]
