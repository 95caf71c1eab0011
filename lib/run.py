"""The run folder: where each file lives, and what a step finds when an earlier one has not run."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import msgspec

from .annotations.geojson import read_geojson
from .annotations.shapes import Annotation
from .errors import InputError
from .files import fingerprint, write_bytes
from .sheet import COLUMNS, Entry, read_sheet, write_sheet
from .splits import splits_by_case
from .study import Study, load_study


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

    def save_study(self, study: Study) -> None:
        self._check_is_ours()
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
        """The run's slides and `newcomers`. A slide named again keeps the fields that are not given again."""
        is_sheet_ours = self._has_own_sheet() or (self.study_path.is_file() and self.sheet_path.is_file())
        entries = {entry.slide: entry for entry in read_sheet(self.sheet_path, COLUMNS)} if is_sheet_ours else {}
        for entry in newcomers:
            given = {field: value for field, value in asdict(entry).items() if value not in ("", None)}
            entries[entry.slide] = replace(entries.get(entry.slide, entry), **given)
        _name_apart(list(entries.values()))
        _resolve_references(list(entries.values()))
        splits_by_case(list(entries.values()))
        return list(entries.values())

    def save_entries(self, entries: Sequence[Entry]) -> None:
        self._check_is_ours()
        write_sheet(self.sheet_path, entries)

    def annotations(self, entry: Entry) -> list[Annotation]:
        """The slide's imported labels, which must not be older than the file they came from."""
        if entry.annotations is None:
            return []
        path = self.path("annotations", entry, ".geojson")
        has_changed = entry.annotations.is_file() and annotations_digest(entry) != entry.annotations_digest
        if has_changed or not entry.annotations_digest or not path.is_file():
            raise InputError(f"{entry.annotations} is new or has changed: run 01_prepare_data.py {self.folder} first")
        return read_geojson(path)

    def _has_own_sheet(self) -> bool:
        return self.sheet_path.is_file() and b"annotations_digest" in self.sheet_path.read_bytes()

    def _check_is_ours(self) -> None:
        """A folder becomes a run only if that writes over no files of the user's own."""
        if self.study_path.exists():
            is_ours = re.search(rb"^format = \d", self.study_path.read_bytes(), re.MULTILINE) is not None
        else:
            names = ("slides.csv", "annotations", "detections")
            is_ours = self._has_own_sheet() or not any((self.folder / name).exists() for name in names)
        if not is_ours:
            raise InputError(f"{self.folder} holds files that a run would write over; name a new folder as RUN")


def annotations_digest(entry: Entry) -> str:
    # The letters keep spreadsheets from reading it as a number.
    return f"sha-{fingerprint(entry.annotations.read_bytes())}" if entry.annotations else ""


def _resolve_references(entries: Sequence[Entry]) -> None:
    """Turn each reference, which may be a path or a file's name, into the name of its slide in the run."""
    for entry in (entry for entry in entries if entry.reference):
        wanted = entry.reference.casefold()
        found = [other for other in entries if wanted in (other.name.casefold(), str(other.slide).casefold())]
        found = found or [other for other in entries if wanted == other.slide.name.casefold()]
        if len(found) != 1:
            raise InputError(f"the reference of {entry.name}, '{entry.reference}', must be one slide of the sheet")
        entry.reference = "" if found[0] is entry else found[0].name


def _name_apart(entries: Sequence[Entry]) -> None:
    """Name each slide after its file, with a number where that is taken. A slide without a case is its own."""
    taken = {"all"}  # the pooled rows of tables
    for entry in sorted(entries, key=lambda entry: not entry.name):
        stem = Path(entry.name).name or entry.slide.stem.removesuffix(".ome")
        entry.name, copy = stem, 1
        while entry.name.casefold() in taken or not entry.name.strip("."):
            copy += 1
            entry.name = f"{stem}_{copy}"
        taken.add(entry.name.casefold())
        entry.case = entry.case or entry.name
