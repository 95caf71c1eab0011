"""Tables of pixel scores: by core, by slide and by split."""

import numpy as np
import pandas as pd

from ..mask_metrics import mask_rates
from ..metrics import precision_recall_f1
from ..sheet import SPLITS

COUNTS, RATES = ["tp", "fp", "fn", "tn"], ["sensitivity", "specificity", "dice"]


def score_tables(rows: list[tuple], class_name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """From rows of `split, slide, core, seen` and the counts of each core or section: the scores by slide, and by core.

    Slide `all` pools a split's pixels, and has the mean and SD over its cores or sections, as the paper's tables do.
    """
    counts = pd.DataFrame(rows, columns=["split", "slide", "core", "seen", *COUNTS])
    units = _with_rates(counts).sort_values("split", key=lambda splits: splits.map(SPLITS.index), kind="stable")
    parts = []
    for split, members in units.groupby("split", sort=False):
        slides = members.groupby("slide", sort=False).agg(dict.fromkeys(COUNTS, "sum") | {"seen": "max"})
        spread = {
            f"{rate}_{name}": members[rate].agg(how)
            for rate in RATES
            for name, how in (("mean", "mean"), ("sd", "std"))
        }
        pooled = pd.concat([slides.astype(int), pd.DataFrame([slides.sum()], ["all"]).assign(**spread)])
        parts.append(pooled.rename_axis("slide").reset_index().assign(split=split, **{"class": class_name}))
    table = _with_rates(pd.concat(parts)).rename(columns={"seen": "slides_seen_in_training"})
    table[["precision", "recall", "f1"]] = precision_recall_f1(table[COUNTS[:3]])
    first = ["split", "slide", "class", "tp", "fp", "fn", "precision", "recall", "f1", "tn", *RATES]
    return table[first + [column for column in table if column not in first]].round(4), units.drop(
        columns="seen"
    ).round(4)


def _with_rates(counts: pd.DataFrame) -> pd.DataFrame:
    return counts.assign(**dict(zip(RATES, np.transpose(mask_rates(counts[COUNTS])), strict=True)))
