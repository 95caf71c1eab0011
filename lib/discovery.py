"""From the paths that a user names to rows of a slide sheet."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .annotations import MASK_SUFFIXES, VECTOR_SUFFIXES
from .annotations.masks import looks_like_mask
from .errors import InputError
from .sheet import Entry, absolute, read_sheet
from .slides import SLIDE_SUFFIXES

SHEET_SUFFIXES = {".csv", ".tsv", ".txt"}
LABEL_FOLDERS = {"annotations", "labels", "masks"}
MASK_ENDINGS = ("_mask", "-mask", "_labels", "-labels")


def find_slides(paths: Sequence[Path], mpp: float | None, pair_labels: bool) -> list[Entry]:
    """The slides of sheets, folders and files. `mpp` is for those that a sheet gives no scale."""
    if mpp is not None and not paths:
        raise InputError("--mpp goes with --slides; to change one slide's scale, edit the run's slides.csv")
    entries = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        if path.suffix.lower() in SHEET_SUFFIXES and path.is_file():
            found = [
                replace(entry, mpp_source="sheet") if entry.mpp is not None else entry for entry in read_sheet(path)
            ]
            _check_files_exist(found, path)
        else:
            slides, labels = (
                _in_folder(path.resolve()) if path.is_dir() else ([absolute(path)], _beside(absolute(path)))
            )
            found = _paired(slides, labels if pair_labels else [])
        if not found:
            raise InputError(f"{path} holds no slides")
        entries += found
    return [replace(each, mpp=mpp, mpp_source="--mpp") if each.mpp is None and mpp else each for each in entries]


def _check_files_exist(entries: Sequence[Entry], sheet_path: Path) -> None:
    for path in (path for entry in entries for path in (entry.slide, entry.annotations)):
        if path and not path.is_file():
            raise InputError(f"{sheet_path} names {path}, which is not there; paths count from the sheet's folder")


def _beside(slide: Path) -> list[Path]:
    return [path for suffix in VECTOR_SUFFIXES if (path := slide.with_suffix(suffix)).is_file()]


def _in_folder(folder: Path) -> tuple[list[Path], list[Path]]:
    """The slides and the label files, at any depth."""
    files = sorted(_files_below(folder))
    images = [path for path in files if path.suffix.lower() in SLIDE_SUFFIXES]
    stems = [path.with_suffix("") for path in images]

    def is_label(path: Path) -> bool:
        if path.suffix.lower() not in MASK_SUFFIXES:
            return path.suffix.lower() in VECTOR_SUFFIXES
        if _is_in_label_folder(path, folder) or path.stem.lower().endswith(MASK_ENDINGS):
            return True
        return stems.count(path.with_suffix("")) > 1 and looks_like_mask(path)

    labels = [path for path in files if is_label(path)]
    return [path for path in images if path not in labels and not _is_in_label_folder(path, folder)], labels


def _paired(slides: Sequence[Path], labels: Sequence[Path]) -> list[Entry]:
    """Each label file goes to the nearest slide of its name."""
    entries = {slide: Entry(slide) for slide in slides}
    # Masks first, so that outlines take their place where a slide has both.
    for label in sorted(labels, key=lambda path: (path.suffix.lower() in VECTOR_SUFFIXES, path.suffix != ".json")):
        namesakes = [slide for slide in slides if _label_stem(label) in (slide.stem.lower(), slide.name.lower())]
        nearness = [len(Path(os.path.commonpath([slide, label])).parts) for slide in namesakes]
        if nearness.count(max(nearness, default=0)) > 1:
            raise InputError(f"{label} could belong to more than one slide; pair them in a slide sheet")
        if namesakes:
            entries[namesakes[nearness.index(max(nearness))]].annotations = label
    return list(entries.values())


def _files_below(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        is_run = (
            "slides.csv" in names and ("study.toml" in names or "registration" in folders) and Path(parent) != folder
        )
        folders[:] = [name for name in folders if not name.startswith(".") and not is_run]
        yield from (Path(parent, name) for name in names if not name.startswith(".") and not is_run)


def _is_in_label_folder(path: Path, folder: Path) -> bool:
    return any(part.lower() in LABEL_FOLDERS for part in path.parent.relative_to(folder).parts)


def _label_stem(path: Path) -> str:
    stem = path.stem.lower()
    return next((stem.removesuffix(ending) for ending in MASK_ENDINGS if stem.endswith(ending)), stem)
