"""The report: one HTML file with its pictures inside. Steps 05 and 06 write the sections of it."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import pandas as pd

from ..files import fingerprint, write_bytes
from ..registration.pair import MIN_QUALITY
from ..registration.store import Pair
from ..results import Detector
from ..run import Run
from ..sheet import SPLITS, Entry
from ..study import Study
from . import overlays, plots

SECTIONS = ("registration", "evaluation", "applications")
STAMPED_FILES = ("study.toml", "slides.csv", "detections/*.geojson", "registration/**/*.json", "cores/*.geojson")
MAX_SHOWN = 40  # pairs or slides with pictures


class SlidePictures(NamedTuple):
    name: str
    summary: str
    overlay: bytes
    galleries: Mapping[str, list[bytes]]
    plots: Sequence[bytes] = ()


def shown_slides(entries: Sequence[Entry]) -> set[str]:
    """The names of the labelled slides that get pictures: those of the test split first."""
    return {entry.name for entry in sorted(entries, key=lambda entry: -SPLITS.index(entry.split))[:MAX_SHOWN]}


def report_registration(run: Run, pairs: Sequence[Pair], table: pd.DataFrame, borders: pd.DataFrame | None) -> Path:
    # Of a TMA's hundreds of cores, the failed ones are shown first.
    pairs = sorted((pair for pair in pairs if pair.current_record()), key=Pair.is_registered)[:MAX_SHOWN]
    names = ("overlay.jpg", "checkerboard.jpg", "mask.jpg")
    return write_section(
        run,
        run.study_if_any(),
        "registration",
        min_quality=MIN_QUALITY,
        rows=table.to_dict("records"),
        borders=borders,
        pictures={
            f"{pair.moving.name} {pair.core_name}": [
                (pair.folder / name).read_bytes() for name in names if (pair.folder / name).is_file()
            ]
            for pair in pairs
        },
    )


def report_evaluation(
    run: Run,
    study: Study,
    detector: Detector,
    metrics: pd.DataFrame,
    by_stain: pd.DataFrame,
    curves: pd.DataFrame,
    pictures: Sequence[SlidePictures],
) -> Path:
    is_pooled = metrics["slide"] == "all"
    is_shown = (metrics["class"] != "mean") | (len(study.classes) > 1)
    return write_section(
        run,
        study,
        "evaluation",
        detector=detector,
        pooled=metrics[is_pooled & is_shown].to_dict("records"),
        by_slide=metrics[~is_pooled].to_dict("records"),
        by_stain=by_stain.to_dict("records"),
        curve_plot=plots.precision_recall_plot(curves, detector.threshold),
        training_plot=own_training_plot(run, detector),
        legend={"hit": overlays.HIT, "false alarm": overlays.FALSE_ALARM, "missed label": overlays.MISS},
        pictures=pictures,
    )


def own_training_plot(run: Run, detector: Detector) -> bytes | None:
    path = run.model_dir / "training.png"
    return path.read_bytes() if not detector.name and path.is_file() else None


def write_section(run: Run, study: Study | None, section: str, template: str = "", **content: object) -> Path:
    """Write the page from this section and those of the others that were made from the same results."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {"data_url": _data_url, "number": _number, "heading": _heading}
    templates.globals["max_shown"] = MAX_SHOWN
    inputs = sorted(path for pattern in STAMPED_FILES for path in run.folder.glob(pattern))
    stamp = f"<!-- {fingerprint([path.read_bytes() for path in inputs])} -->"
    paths = {name: run.folder / "report" / "sections" / f"{name}.part" for name in SECTIONS}
    html = templates.get_template(f"{template or section}.html").render(study=study, **content)
    write_bytes(paths[section], (stamp + html).encode())

    parts = {name: path.read_text("utf-8") for name, path in paths.items() if path.is_file()}
    current = {name: part for name, part in parts.items() if part.startswith(stamp)}
    page = templates.get_template("page.html").render(study=study, run_name=run.folder.resolve().name, sections=current)
    write_bytes(index := run.folder / "report" / "index.html", page.encode())
    return index


def _data_url(image: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def _number(value: float, decimals: int | None = None) -> str:
    if pd.isna(value):
        return "n/a"
    if decimals is None:
        decimals = 0 if value == round(value) or abs(value) >= 100 else 1 if abs(value) >= 10 else 3
    return f"{value:,.{decimals}f}"


def _heading(column: str) -> str:
    return column.replace("_um", " µm").replace("m2", "m²").replace("_", " ")
