"""The epithelium's parts of the report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ..epithelium.markers import with_rates
from ..epithelium.scores import RATES
from ..results import Detector
from ..run import Run
from ..study import MaskStudy
from .overlays import FOUND, LABELLED
from .page import SlidePictures, own_training_plot, write_section
from .plots import png


def report_mask_scores(
    run: Run,
    study: MaskStudy,
    detector: Detector,
    metrics: pd.DataFrame,
    units: pd.DataFrame,
    pictures: Sequence[SlidePictures],
) -> Path:
    pooled = metrics[metrics["slide"] == "all"]
    spreads = {
        f"{rate}, mean ± SD": [
            f"{mean:.3f} ± {sd:.3f}".replace("nan", "n/a")
            for mean, sd in pooled[[f"{rate}_mean", f"{rate}_sd"]].to_numpy()
        ]
        for rate in RATES
    }
    return write_section(
        run,
        study,
        "evaluation",
        "mask_scores",
        detector=detector,
        pooled=pooled[["split", *RATES]].assign(**spreads),
        seen=pooled[(pooled["split"] != "train") & (pooled["slides_seen_in_training"] > 0)].to_dict("records"),
        units=units[["split", "slide", *(["core"] if units["core"].any() else []), *RATES]],
        training_plot=own_training_plot(run, detector),
        legend={"found": FOUND, "labelled": LABELLED},
        pictures=pictures,
    )


def compartment_figures(tables: dict[str, pd.DataFrame]) -> dict[str, Any]:
    counts = ["area_um2", "dab_area_um2", "nuclei", "positive_nuclei"]
    areas = tables.get("areas", pd.DataFrame(columns=["core"]))
    markers = tables.get("markers", pd.DataFrame(columns=["slide", "compartment", "distance_um", *counts], dtype=float))
    by_slide = with_rates(
        markers.groupby(["slide", "compartment", "distance_um"], sort=False)[counts].sum().reset_index()
    )
    is_whole = by_slide["distance_um"] == "all"
    unshown = ["reference", "case", "stain", "source", *([] if areas["core"].any() else ["core"])]
    return {
        "areas": areas.drop(columns=unshown, errors="ignore"),
        "markers": by_slide[is_whole].drop(columns=["distance_um", *counts]),
        "distance_plot": distance_plot(by_slide[~is_whole]) if len(by_slide) else None,
    }


def distance_plot(bands: pd.DataFrame) -> bytes:
    """From deep in the epithelium on the left, over the border, to the distant stroma."""
    figure = Figure((10, 3.6), layout="constrained")
    titles = {"dab_share": "DAB-positive share of the area", "positive_nuclei_per_mm2": "positive nuclei per mm²"}
    for axes, (column, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for slide, rows in bands.groupby("slide"):
            half = len(rows) // 2
            rows = pd.concat([rows.iloc[:half].iloc[::-1], rows.iloc[half:]])
            axes.plot(range(len(rows)), rows[column], "o-", label=str(slide).replace("$", r"\$"))
        axes.axvline(half - 0.5, color="black", linewidth=0.8)
        axes.set_xticks(range(len(rows)), rows["distance_um"], rotation=45, ha="right")
        axes.set(xlabel="epithelium  ←  µm from the border  →  stroma", ylabel=title, ylim=(0, None))
    if bands["slide"].nunique() <= 10:
        axes.legend(frameon=False)
    return png(figure)
