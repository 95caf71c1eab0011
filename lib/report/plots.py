"""Plots, as PNG bytes."""

import io

import pandas as pd
from matplotlib.figure import Figure

SPLIT_COLOURS = {"train": "#999999", "val": "#e69f00", "test": "#0072b2"}


def precision_recall_plot(curves: pd.DataFrame, threshold: float) -> bytes:
    figure = Figure((10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    classes = list(curves["class"].unique())
    for (split, name), curve in curves.groupby(["split", "class"], sort=False):
        dashes = ("-", "--", ":", "-.")[classes.index(name) % 4]
        style = {"color": SPLIT_COLOURS[split], "linestyle": dashes, "label": f"{name}, {split}"}
        left.plot(curve["recall"], curve["precision"], **style)
        right.plot(curve["threshold"], curve["f1"], drawstyle="steps-post", **style)
    right.axvline(threshold, color="black", linewidth=0.8, label="threshold used")
    left.set(xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.02))
    right.set(xlabel="score threshold", ylabel="F", xlim=(0, 1), ylim=(0, 1.02))
    right.legend(frameon=False, loc="lower left")
    return png(figure)


def training_plot(log: pd.DataFrame) -> bytes:
    figure = Figure((10, 3), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    left.plot(log["minutes"], log["loss"], color=SPLIT_COLOURS["train"])
    validated = log.dropna()
    right.plot(validated["minutes"], validated["val_f1"], "o-", color=SPLIT_COLOURS["val"])
    left.set(xlabel="minutes", ylabel="training loss", ylim=(0, None))
    right.set(xlabel="minutes", ylabel="best F on val")
    return png(figure)


def diameter_plot(objects: pd.DataFrame) -> bytes:
    figure = Figure((10, 3), layout="constrained")
    axes = figure.subplots()
    for name, members in objects.groupby("class"):
        axes.hist(members["diameter_um"], bins=30, alpha=0.7, label=name)
        axes.legend(frameon=False)
    axes.set(xlabel="diameter (µm)", ylabel="objects, all slides")
    return png(figure)


def png(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()
