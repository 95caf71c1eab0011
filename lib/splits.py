"""Dealing cases out to train, val and test."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .errors import InputError
from .sheet import Entry
from .study import Splits


def splits_by_case(entries: Sequence[Entry]) -> dict[str, str]:
    """The split of each case that has one. A case in two splits would flatter every score."""
    split_of: dict[str, str] = {}
    for entry in entries:
        if entry.split and split_of.setdefault(_case_key(entry), entry.split) != entry.split:
            raise InputError(
                f"case {entry.case} is in both {split_of[_case_key(entry)]} and {entry.split}; give it one split, "
                "or empty the sheet's split column to have all cases dealt again"
            )
    return split_of


def assign_splits(entries: Sequence[Entry], labelled: Sequence[Entry], shares: Splits | None) -> None:
    """Give every `labelled` slide its case's split. Cases with none are dealt out or, without `shares`, tested."""
    split_of = splits_by_case(entries)
    undealt = sorted({_case_key(entry) for entry in labelled} - split_of.keys())
    deck = ["test"] * len(undealt)
    if shares:
        # The first card is train, then what val and test lack of their shares, then train again.
        dealt, total = list(split_of.values()), len(split_of) + len(undealt)
        deck = [] if "train" in dealt else ["train"]
        for split, share in (("val", shares.val), ("test", shares.test)):
            deck += [split] * (max(round(share * total), share > 0) - dealt.count(split))
        deck += ["train"] * len(undealt)
        np.random.default_rng(shares.seed).shuffle(undealt)
    split_of |= dict(zip(undealt, deck, strict=False))
    for entry in labelled:
        entry.split = split_of[_case_key(entry)]


def fold_splits(labelled: Sequence[Entry], fold_count: int, fold: int, seed: int) -> list[Entry]:
    """The slides with their splits in one fold: of equal groups of cases, one is test, the next val, the rest train."""
    stains: dict[str, set[str]] = {}
    for entry in sorted(labelled, key=_case_key):
        stains.setdefault(_case_key(entry), set()).add(entry.stain.casefold())
    if not 3 <= fold_count <= len(stains):
        raise InputError(f"--folds takes from 3 to the number of labelled cases, which is {len(stains)}")
    # Dealt stain by stain, so that each group gets its share of every stain.
    cases = sorted(np.random.default_rng(seed).permutation(list(stains)), key=lambda case: sorted(stains[case]))
    turn_of = {case: (index - fold) % fold_count for index, case in enumerate(cases)}
    return [replace(each, split={0: "test", 1: "val"}.get(turn_of[_case_key(each)], "train")) for each in labelled]


def _case_key(entry: Entry) -> str:
    return entry.case.casefold()
