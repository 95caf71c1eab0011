from collections import Counter
from pathlib import Path

import pytest

from lib.errors import InputError
from lib.sheet import Entry
from lib.splits import assign_splits


def cohort(case_count):
    return [Entry(Path(f"{case}{n}"), Path("labels"), f"case{case}") for case in range(case_count) for n in "ab"]


@pytest.mark.parametrize(("case_count", "expected"), [(1, (1, 0, 0)), (2, (1, 1, 0)), (3, (1, 1, 1)), (20, (12, 4, 4))])
def test_whole_cases_are_dealt_in_their_shares(study, case_count, expected):
    entries = cohort(case_count)
    assign_splits(entries, [each for each in entries if each.annotations], study.splits)
    counts = Counter(split for _, split in {(entry.case, entry.split) for entry in entries})
    assert (counts["train"], counts["val"], counts["test"]) == expected


def test_the_order_of_rows_does_not_matter(study):
    forwards, backwards = cohort(9), cohort(9)
    assign_splits(forwards, [each for each in forwards if each.annotations], study.splits)
    assign_splits(backwards[::-1], backwards[::-1], study.splits)
    assert forwards == backwards


def test_a_given_split_stays_and_spreads_to_its_case(study):
    entries = [*cohort(1), Entry(Path("unlabelled"), case="other")]
    entries[0].split = "test"
    assign_splits(entries, [each for each in entries if each.annotations], study.splits)
    assert [entry.split for entry in entries] == ["test", "test", ""]


def test_a_case_in_two_splits_is_refused(study):
    entries = [Entry(Path("a"), case="P1", split="train"), Entry(Path("b"), case="p1", split="test")]
    with pytest.raises(InputError, match="p1 is in both train and test"):
        assign_splits(entries, [each for each in entries if each.annotations], study.splits)
