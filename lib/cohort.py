"""Keeping a run's rows consistent: one row and one name for each slide, references and cases filled in."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from .errors import InputError
from .sheet import USER_COLUMNS, Entry
from .splits import splits_by_case


def merged(known: Sequence[Entry], newcomers: Sequence[Entry]) -> list[Entry]:
    """A slide named again keeps the fields that are not given again; one that changes is announced."""
    by_slide = {entry.slide: entry for entry in known}
    for entry in newcomers:
        before = by_slide.get(entry.slide, entry)
        given = {field: value for field, value in asdict(entry).items() if value not in ("", None)}
        for column in USER_COLUMNS:
            if column != "reference" and column in given and getattr(before, column) not in ("", None, given[column]):
                print(f"{entry.slide.name}: {column} was {getattr(before, column)}, and is now {given[column]}")
        for column in entry.emptied if before is not entry else []:
            if column not in given and getattr(before, column) and (column != "mpp" or before.mpp_source == "sheet"):
                print(f"{entry.slide.name}: {column} was {getattr(before, column)}, and is now empty")
                given[column] = getattr(entry, column)
        given["extras"] = before.extras | entry.extras
        by_slide[entry.slide] = replace(before, **given)

    entries = list(by_slide.values())
    _name_apart(entries)
    _resolve_references(entries)
    # A slide with no case is its own, or its reference's: neighbouring sections must share a split.
    for entry in entries:
        first = root_reference(entry, entries)
        entry.case = entry.case or first.case or first.name
    splits_by_case(entries)
    return entries


def root_reference(entry: Entry, entries: Sequence[Entry]) -> Entry:
    """Where the references lead, from `entry` on."""
    seen = [entry]
    while seen[-1].reference:
        seen += [other for other in entries if other.name == seen[-1].reference]
        if seen[-1] in seen[:-1]:
            raise InputError(f"the references of {entry.name} go round in a circle; one slide must have none")
    return seen[-1]


def plain_stem(path: Path) -> str:
    return path.stem.removesuffix(".ome")


def _resolve_references(entries: Sequence[Entry]) -> None:
    """Turn each reference, which may be a path or a file's name, into the name of its slide in the run."""
    by_name, by_file_name = defaultdict(list), defaultdict(list)
    for entry in entries:
        by_name[entry.name.casefold()].append(entry)
        by_name[str(entry.slide).casefold()].append(entry)
        by_file_name[entry.slide.name.casefold()].append(entry)
    for entry in (entry for entry in entries if entry.reference):
        found = by_name[entry.reference.casefold()] or by_file_name[entry.reference.casefold()]
        if len(found) != 1:
            raise InputError(f"the reference of {entry.name}, '{entry.reference}', must be one slide of the sheet")
        entry.reference = "" if found[0] is entry else found[0].name


def _name_apart(entries: Sequence[Entry]) -> None:
    """Name each slide after its file, with a number where that is taken."""
    taken = {"all"}  # the pooled rows of tables
    for entry in sorted(entries, key=lambda entry: not entry.name):
        stem = Path(entry.name).name or plain_stem(entry.slide)
        entry.name, copy = stem, 1
        while entry.name.casefold() in taken or not entry.name.strip("."):
            copy += 1
            entry.name = f"{stem}_{copy}"
        taken.add(entry.name.casefold())
