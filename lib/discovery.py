"""From the paths that a user names to rows of a slide sheet."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from .annotations.formats import MASK_SUFFIXES, TABLE_SUFFIXES, VECTOR_SUFFIXES, may_hold_labels
from .annotations.masks import looks_like_mask
from .cohort import plain_stem
from .errors import InputError
from .sheet import Entry, absolute, option_source, read_sheet
from .slides import SLIDE_SUFFIXES
from .slides.scanner import dicom_series

UNREAD_SUFFIXES = {".vsi", ".isyntax", ".qptiff", ".lif", ".nd2"}
LABEL_FOLDERS = {"annotations", "labels", "masks"}
MASK_ENDINGS = ("_mask", "-mask", "_labels", "-labels")


def find_slides(paths: Sequence[Path], mpp: float | None, pair_labels: bool) -> list[Entry]:
    """The slides of sheets, folders and files. `mpp` is for those that a sheet gives no scale."""
    if mpp is not None and not paths:
        raise InputError("--mpp goes with --slides; to change one slide's scale, edit the run's slides.csv")
    entries, loose_files = [], []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        if path.is_dir():
            entries += _paired(sorted(_files_below(path.resolve())), path.resolve(), pair_labels)
        elif path.suffix.lower() in TABLE_SUFFIXES:
            entries += (rows := read_sheet(path))
            _check_files_exist(rows, path)
        else:
            loose_files += [absolute(path), *_labels_beside(absolute(path))]
    entries += _paired(list(dict.fromkeys(loose_files)), None, pair_labels)
    if paths and not entries:
        raise InputError(f"{', '.join(map(str, paths))} holds no slides")
    for entry in entries:
        entry.mpp, entry.mpp_source = (mpp, option_source(mpp)) if entry.mpp is None else (entry.mpp, "sheet")
    return entries


def _check_files_exist(entries: Sequence[Entry], sheet_path: Path) -> None:
    for path in (path for entry in entries for path in (entry.slide, entry.annotations, entry.tissue_mask)):
        if path and not path.is_file():
            raise InputError(f"{sheet_path} names {path}, which is not there; paths count from the sheet's folder")


def _labels_beside(slide: Path) -> list[Path]:
    names = [stem + suffix for stem in (plain_stem(slide), slide.name) for suffix in sorted(VECTOR_SUFFIXES)]
    return [path for name in names if (path := slide.with_name(name)).is_file()]


def _one_for_each_dicom_slide(files: Sequence[Path]) -> list[Path]:
    """Each level of a DICOM slide is a file, and any of them opens the whole."""
    firsts: dict[object, Path] = {}
    for path in files:
        series = dicom_series(path) if path.suffix.lower() == ".dcm" else None
        firsts.setdefault((path.parent, series) if series else path, path)
    return list(firsts.values())


def _paired(files: Sequence[Path], folder: Path | None, pair_labels: bool) -> list[Entry]:
    """Sort the files of a `folder`, or files named one by one, into slides and labels, and pair them by name."""
    if folder:
        for path in (path for path in files if path.suffix.lower() in UNREAD_SUFFIXES):
            print(f"{path} is left out: {path.suffix} files cannot be read; convert it to OME-TIFF")
        files = [path for path in files if path.suffix.lower() in SLIDE_SUFFIXES | VECTOR_SUFFIXES | MASK_SUFFIXES]
    image_counts = Counter(path.with_suffix("") for path in files if path.suffix.lower() not in VECTOR_SUFFIXES)

    @cache
    def is_label(path: Path) -> bool:
        if path.suffix.lower() in VECTOR_SUFFIXES or path.stem.lower().endswith(MASK_ENDINGS):
            return True
        if folder and any(part.lower() in LABEL_FOLDERS for part in path.parent.relative_to(folder).parts):
            return True
        return image_counts[path.with_suffix("")] > 1 and looks_like_mask(path)

    labels = [path for path in files if is_label(path)]
    entries = {slide: Entry(slide) for slide in _one_for_each_dicom_slide(files) if not is_label(slide)}
    by_stem = defaultdict(list)
    for slide in entries:
        for stem in {plain_stem(slide).lower(), slide.name.lower()}:
            by_stem[stem].append(slide)
    # Masks first, so that outlines take their place where a slide has both.
    labels.sort(key=lambda path: (path.suffix.lower() in VECTOR_SUFFIXES, path.suffix.lower() == ".geojson"))
    for label in labels if pair_labels else []:
        namesakes = by_stem[_label_stem(label)]
        nearness = [len(Path(os.path.commonpath([slide, label])).parts) for slide in namesakes]
        if not namesakes:
            print(f"{label} is left out: no slide has its name")
        elif not may_hold_labels(label):
            print(f"{label} is left out: it holds no labels in a known format")
        elif nearness.count(max(nearness)) > 1:
            raise InputError(f"{label} could belong to more than one slide; pair them in a slide sheet")
        else:
            entry = entries[namesakes[nearness.index(max(nearness))]]
            if entry.annotations:
                print(f"{entry.annotations} is left out: {entry.slide.name} has {label.name} too")
            entry.annotations = label
    return list(entries.values())


def _files_below(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        is_run = (
            "slides.csv" in names and ("study.toml" in names or "registration" in folders) and Path(parent) != folder
        )
        folders[:] = [name for name in folders if not name.startswith(".") and not is_run]
        yield from (Path(parent, name) for name in names if not name.startswith(".") and not is_run)


def _label_stem(path: Path) -> str:
    stem = plain_stem(path).lower()
    return next((stem.removesuffix(ending) for ending in MASK_ENDINGS if stem.endswith(ending)), stem)
