"""The run folder: where each file lives, and what a step finds when an earlier one has not run."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from .annotations.geojson import read_geojson
from .annotations.shapes import Annotation
from .cohort import merged
from .errors import InputError
from .files import content_digest, file_digest, fingerprint, write_bytes
from .messages import say
from .sheet import COLUMNS, Entry, read_sheet, write_sheet
from .study import Study, load_study

BEING_WRITTEN = "being written"


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def study_path(self) -> Path:
        return self.folder / "study.toml"

    @property
    def sheet_path(self) -> Path:
        return self.folder / "slides.csv"

    @property
    def model_dir(self) -> Path:
        return self.folder / "model"

    def path(self, subfolder: str, entry: Entry, suffix: str) -> Path:
        return self.folder / subfolder / f"{entry.name}{suffix}"

    def study(self) -> Study:
        if not self.study_path.is_file():
            raise InputError(f"{self.folder} has no study yet: run 01_prepare_data.py first")
        return load_study(self.study_path)

    def study_if_any(self) -> Study | None:
        """A pair can be registered without one."""
        return self.study() if self.study_path.is_file() else None

    def save_study(self, study: Study) -> None:
        self._check_is_ours()
        with self.rewriting(self.study_path):
            write_bytes(self.study_path, msgspec.toml.encode(study))

    def entries(self) -> list[Entry]:
        """The run's slides, as its sheet stands now: users may have edited it."""
        entries = self.entries_with([])
        if not entries:
            raise InputError(
                f"{self.folder} has no slides: name them with --slides, in 01_prepare_data.py or 04_detect.py"
            )
        return entries

    def entries_with(self, newcomers: Sequence[Entry]) -> list[Entry]:
        """The run's slides, if it has any yet, and `newcomers`."""
        is_sheet_ours = self._has_own_sheet() or (self.study_path.is_file() and self.sheet_path.is_file())
        known = read_sheet(self.sheet_path, COLUMNS) if is_sheet_ours else []
        # A folder is named again to add a slide, not to undo the others' reviews.
        corrections = (self.folder / "corrections").resolve()
        corrected = {
            each.slide: each.annotations
            for each in known
            if each.annotations and each.annotations.parent == corrections
        }
        for entry in (each for each in newcomers if each.slide in corrected):
            say(f"{entry.slide.name} keeps its corrected labels; for others, edit {self.sheet_path}")
            entry.annotations = corrected[entry.slide]
        return merged(known, newcomers)

    def save_entries(self, entries: Sequence[Entry]) -> None:
        self._check_is_ours()
        write_sheet(self.sheet_path, entries)

    def annotations(self, entry: Entry) -> list[Annotation]:
        """The slide's imported labels, which must not be older than the file they came from."""
        if entry.annotations is None:
            return []
        path = self.path("annotations", entry, ".geojson")
        if annotations_digest(entry, self.study()) != entry.annotations_digest or not path.is_file():
            raise InputError(f"{entry.annotations} is new or has changed: run 01_prepare_data.py {self.folder} first")
        if path.resolve() != entry.annotations.resolve() and self.is_edited(path):
            raise InputError(f"{path} is a copy, and was edited: to use it, name it in {self.sheet_path}")
        return read_geojson(path, entry.stretch)

    @contextmanager
    def rewriting(self, path: Path) -> Iterator[None]:
        """Around the writing of a file that users edit. An edited one is first copied to RUN/replaced."""
        if self.is_edited(path):
            kept = self.folder / "replaced" / path.relative_to(self.folder)
            kept = kept.with_stem(f"{path.stem}.{content_digest(path)[:6]}")
            write_bytes(kept, path.read_bytes())
            say(f"{path} had been edited, and is written anew; your version is now {kept}")
        # Until the new receipt is there, whatever the file holds is ours: a kill must not make it look edited.
        write_bytes(receipt := self._receipt_path(path), BEING_WRITTEN.encode())
        yield
        write_bytes(receipt, content_digest(path).encode())

    def is_edited(self, path: Path) -> bool:
        receipt = self._receipt_path(path)
        return path.is_file() and not (
            receipt.is_file() and receipt.read_text() in (BEING_WRITTEN, content_digest(path))
        )

    def _receipt_path(self, path: Path) -> Path:
        """Where the digest of `path` is kept, as the run last wrote it."""
        return self.folder / "receipts" / f"{path.relative_to(self.folder)}.txt"

    def _has_own_sheet(self) -> bool:
        """Only a run's sheet has the last of the columns."""
        return self.sheet_path.is_file() and COLUMNS[-1].encode() in self.sheet_path.read_bytes()

    def _check_is_ours(self) -> None:
        """A folder becomes a run only if that writes over no files of the user's own."""
        if self.study_path.exists():
            is_ours = re.search(rb"^format = \d", self.study_path.read_bytes(), re.MULTILINE) is not None
        else:
            names = ("slides.csv", "annotations", "detections")
            is_ours = self._has_own_sheet() or not any((self.folder / name).exists() for name in names)
        if not is_ours:
            raise InputError(f"{self.folder} holds files that a run would write over; name a new folder as RUN")


def annotations_digest(entry: Entry, study: Study) -> str:
    """Of all that the imported labels depend on. The letters keep spreadsheets from reading it as a number."""
    if entry.annotations is None:
        return ""
    for path in (entry.slide, entry.annotations):
        if not path.is_file():
            raise InputError(f"{path}: no such file; if it has moved, correct the run's slides.csv")
    names = [study.classes, *study.aliases.items(), *filter(None, [entry.label_corner])]
    return f"sha-{fingerprint(entry.annotations.read_bytes(), file_digest(entry.slide), *names)}"
