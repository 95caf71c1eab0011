"""The test scores of an experiment's trials, as tables and a plot."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..evaluation import RATES
from ..mask_metrics import mask_rates
from ..metrics import precision_recall_f1
from ..report.plots import png
from ..run import Run
from ..study import MaskStudy
from .trials import TRAIN_ON, Trial, column_of

COUNTS = ["tp", "fp", "fn", "tn", "slides_seen_in_training"]
SCORES = [*COUNTS, *RATES, "sensitivity", "specificity", "border_um"]


def trial_table(trial: Trial, run: Run) -> pd.DataFrame:
    """A row for each class. If the trial trained on one kind of slide, each kind of test slide has its own rows."""
    metrics = pd.read_csv(run.folder / "evaluation" / "metrics.csv", converters={"slide": str, "class": str})
    rows = metrics.query("split == 'test' and slide != 'all'").assign(**trial.values)
    keys = list(trial.values)
    for column in (key.removeprefix(TRAIN_ON) for key in trial.values if key.startswith(TRAIN_ON)):
        cells = {entry.name: column_of(entry, column) for entry in trial.entries}
        spellings = {cell.casefold(): cell for cell in cells.values()}
        rows[f"test_on.{column}"] = [spellings[cells[name.removeprefix("'")].casefold()] for name in rows["slide"]]
        keys.append(f"test_on.{column}")
    table = _pooled(rows, keys)
    if isinstance(trial.study, MaskStudy) and (path := run.folder / "evaluation" / "border.csv").is_file():
        borders = pd.read_csv(path)
        if len(borders := borders[borders["method"] == trial.study.restaining.registration]):
            table["border_um"] = np.average(borders["mean_um"], weights=borders["points"])
    return table.round(4)


def summary_table(trials: pd.DataFrame) -> pd.DataFrame:
    """Counts summed over the folds, as Kawazoe et al. do; `f1_sd` is the spread of F between them."""
    keys = [key for key in trials if key not in ("fold", "class", *SCORES)]
    if "fold" not in trials:
        return trials
    summary = _pooled(trials[trials["class"] != "mean"], keys)
    by_fold = trials.groupby([*keys, "class"], sort=False)
    spread = by_fold["f1"].agg(f1_sd="std").join(by_fold[list(trials.filter(["border_um"]))].mean())
    return summary.merge(spread.reset_index()).round(4)


def experiment_plot(trials: pd.DataFrame, summary: pd.DataFrame) -> bytes:
    """F against the first setting that has several values, a line for each of the others; the folds are dots."""
    keys = [key for key in trials if key not in ("class", *SCORES) and trials[key].nunique() > 1] or ["class"]
    across, *others = [key for key in keys if key != "fold"] or keys
    places = {value: place for place, value in enumerate(trials[across].unique())}
    figure = Figure((7, 3.8), layout="constrained")
    axes = figure.subplots()
    lines = [*others, "class"]
    folds = dict(list(trials.groupby(lines)))
    for names, rows in (trials if across == "fold" else summary).groupby(lines, sort=False):
        (line,) = axes.plot(
            rows[across].map(places), rows["f1"], "o" if across == "fold" else "o-", label=", ".join(names)
        )
        axes.plot(folds[names][across].map(places), folds[names]["f1"], ".", color=line.get_color(), alpha=0.4)
    axes.set(xlabel=across, ylabel="F on test")
    axes.set_xticks(list(places.values()), list(places))
    figure.legend(title=", ".join(lines), frameon=False, loc="outside right upper")
    return png(figure)


def _pooled(rows: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """With several classes, class `mean` averages their rates."""
    table = rows.groupby([*keys, "class"], sort=False)[list(rows.filter(COUNTS))].sum().reset_index()
    table[RATES] = precision_recall_f1(table[COUNTS[:3]])
    if "tn" in table:
        table[["sensitivity", "specificity"]] = mask_rates(table[COUNTS[:4]])[:, :2]
    if table["class"].nunique() == 1:
        return table
    groups = table.groupby(list(keys) or np.zeros(len(table)), sort=False)
    table["group"] = groups.ngroup()
    how = dict.fromkeys(keys, "first") | dict.fromkeys(COUNTS[:3], "sum") | dict.fromkeys(RATES, "mean")
    means = table.groupby("group", as_index=False).agg(how | {COUNTS[-1]: "max"}).assign(**{"class": "mean"})
    return pd.concat([table, means]).sort_values("group", kind="stable", ignore_index=True).drop(columns="group")
