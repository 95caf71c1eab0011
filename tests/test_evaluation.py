from pathlib import Path

import pytest

from lib.boxes import Boxes
from lib.evaluation import ScoredSlide, metrics_table, stain_table
from lib.metrics import Comparison
from lib.sheet import Entry


def scored(name, stain, hits, false_alarms, misses):
    """Each string has a letter for each box: its class."""
    parts = [
        Boxes.of([[0, 0, 1, 1]] * len(text), ["ab".index(c) for c in text]) for text in (hits, false_alarms, misses)
    ]
    entry = Entry(Path(name), case=name, stain=stain, split="test", name=name)
    return ScoredSlide(entry, Comparison(*parts), Comparison(*parts), False)


SLIDES = [scored("x", "PAS", "aaaaaaab", "a", ""), scored("y", "pas", "a", "", "aaab"), scored("z", "", "", "b", "")]


def test_slides_pool_their_counts_and_classes_average_their_rates():
    table = metrics_table(SLIDES, ["a", "b"]).set_index(["slide", "class"])
    assert table.loc[("all", "a"), ["tp", "fp", "fn", "f1", "cases"]].tolist() == [8, 1, 3, 0.8, 3]
    assert table.loc[("all", "b"), "f1"] == 0.5
    assert table.loc[("all", "mean"), "f1"] == pytest.approx(0.65)
    assert table.loc[("all", "a"), "f1_low"] < 0.8 < table.loc[("all", "a"), "f1_high"]
    assert table.loc[("y", "a"), "recall"] == 0.25


def test_stains_pool_whatever_their_spelling():
    table = stain_table(SLIDES, ["a", "b"])
    assert table[table["class"] == "a"].set_index("stain")["tp"].to_dict() == {"PAS": 8, "unknown": 0}
