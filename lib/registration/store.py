"""A pair's folder in a run: RUN/registration/<moving>/."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from ..annotations.points import read_points, write_points
from ..errors import InputError
from ..files import file_digest, fingerprint, write_bytes
from ..report.alignment import alignment_pictures
from ..run import Run
from ..sheet import Entry
from .guides import affine_through
from .pair import Quality, Registration
from .transform import Transform

PointKind = Literal["guides", "landmarks"]
SIDES = ("fixed", "moving")


class Record(msgspec.Struct, kw_only=True):
    format: Literal[1] = 1
    fixed: str
    fixed_size_l0: tuple[int, int]
    inputs_digest: str
    quality: Quality


@dataclass(frozen=True)
class Pair:
    fixed: Entry
    moving: Entry
    folder: Path

    def keep_points(self, kind: PointKind, fixed_xy_l0: np.ndarray, moving_xy_l0: np.ndarray) -> None:
        """They stay with the pair for later calls. The names say whose points they are, should the reference change."""
        if kind == "guides":
            affine_through(fixed_xy_l0, moving_xy_l0)
        elif len(fixed_xy_l0) != len(moving_xy_l0):
            counts = f"{len(fixed_xy_l0)} and {len(moving_xy_l0)}"
            print(f"{self.moving.name}: {counts} landmarks; they pair row by row, so only the last may be missing")
        for path, xy in zip(self._point_paths(kind), (fixed_xy_l0, moving_xy_l0), strict=True):
            write_points(path, xy)

    def points(self, kind: PointKind) -> tuple[np.ndarray, np.ndarray] | None:
        fixed_path, moving_path = self._point_paths(kind)
        return (read_points(fixed_path), read_points(moving_path)) if fixed_path.is_file() else None

    def save(self, registration: Registration, fixed_size_l0: tuple[int, int]) -> Record:
        """A failed pair keeps its pictures but no transform, nor anything that an earlier one carried over."""
        for name in ("quality.json", "transform.npz", "points.csv", "annotations.geojson"):
            (self.folder / name).unlink(missing_ok=True)
        for name, picture in alignment_pictures(registration).items():
            write_bytes(self.folder / f"{name}.jpg", picture)
        if registration.quality.status != "failed":
            registration.transform.save(self.folder / "transform.npz")
        record = Record(
            fixed=self.fixed.name,
            fixed_size_l0=fixed_size_l0,
            inputs_digest=self._digest(),
            quality=registration.quality,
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

    def transform(self) -> Transform:
        """The way to carry anything between the two slides. It refuses a failed pair."""
        if (record := self.current_record()) is None:
            raise InputError(f"{self.moving.name} is not registered, or has changed since: run 02_register.py first")
        if (quality := record.quality).status == "failed":
            raise InputError(
                f"{self.moving.name} could not be registered to {self.fixed.name} (quality {quality.score:.2f}): see "
                f"{self.folder / 'checkerboard.jpg'}, and if they do belong together, give --guides"
            )
        return Transform.load(self.folder / "transform.npz")

    def _point_paths(self, kind: PointKind) -> list[Path]:
        return [self.folder / kind / self.fixed.name / f"{side}.csv" for side in SIDES]

    def _digest(self) -> str:
        slides = [(file_digest(entry.slide), entry.mpp, entry.stain_vectors) for entry in (self.fixed, self.moving)]
        return fingerprint(slides, [path.read_bytes() for path in self._point_paths("guides") if path.is_file()])


def pairs_of(run: Run, entries: list[Entry]) -> list[Pair]:
    by_name = {entry.name: entry for entry in entries}
    return [Pair(by_name[e.reference], e, run.path("registration", e, "")) for e in entries if e.reference]
