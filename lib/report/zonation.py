"""The liver's part of the report: maps of lobuli and signals, and the plots of Budelmann et al.'s Figures 4 and 5."""

import cv2
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..zonation.lobuli import Zoning, zones_of
from ..zonation.section import Section
from ..zonation.signals import Signal
from ..zonation.tables import SIZES, pooled
from .overlays import PICTURE_SIDE_PX, jpeg
from .plots import png

SOURCE_COLOURS = {"annotations": "#0072b2", "detections": "#e69f00"}
MAP_SIDE_PX = 600


def lobuli_picture(section: Section, zoning: Zoning, zone_count: int) -> bytes:
    """Zones from blue at the central veins to red at the portal fields, and the borders of lobuli in black."""
    step = max(1, round(max(zoning.lobuli.shape) / PICTURE_SIDE_PX))
    picture, lobuli = section.overview[::step, ::step].copy(), zoning.lobuli[::step, ::step]
    zones = zones_of(zoning.portality[::step, ::step], zone_count) * ~section.is_gap[::step, ::step]
    colours = matplotlib.colormaps["coolwarm"](np.linspace(0, 1, zone_count), bytes=True)[:, :3]
    picture[zones > 0] = 0.25 * picture[zones > 0] + 0.75 * colours[zones[zones > 0] - 1]
    picture[cv2.morphologyEx(lobuli, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > 0] = 0
    return jpeg(picture, quality=85)


def signal_plot(means: pd.DataFrame, signal: Signal, zoning: Zoning, zone_count: int) -> bytes:
    """A violin of the lobuli for each zone, with the mean over its whole area; and a map of the same values."""
    figure = Figure((10, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    means = means[means["signal"] == signal.name]
    for zone, members in means.groupby("zone"):
        _violin(left, members["mean"], zone, SOURCE_COLOURS["annotations"])
    profile = pooled(means, ["zone"]).sort_values("zone")
    left.plot(profile["zone"], profile["mean"], color="black")
    left.set(xlabel="zone, from the central vein to the portal field", ylabel=f"{signal.name} ({signal.basis})")
    left.set(xticks=range(1, zone_count + 1, 1 + zone_count // 20), ylim=(min(0, means["mean"].min()), None))

    step = max(1, max(zoning.lobuli.shape) // MAP_SIDE_PX)
    values = np.full((int(zoning.lobuli.max()) + 1, zone_count + 1), np.nan)
    values[means["lobulus"], means["zone"]] = means["mean"]
    painted = values[zoning.lobuli[::step, ::step], zones_of(zoning.portality[::step, ::step], zone_count)]
    figure.colorbar(right.imshow(painted, vmin=0, vmax=max(means["mean"].quantile(0.99), 1e-3), interpolation="none"))
    right.set_axis_off()
    return png(figure)


def size_plot(vessels: pd.DataFrame) -> bytes:
    slides = list(vessels["slide"].unique())
    figure = Figure((10, 1.2 + 0.6 * len(slides)), layout="constrained")
    titles = ("acinus radius (µm)", "lobulus radius (µm)", "lobulus area (mm²)")
    for axes, size, title, unit in zip(figure.subplots(1, 3, sharey=True), SIZES, titles, (1, 1, 1e6), strict=True):
        for (slide, source), members in vessels.groupby(["slide", "source"]):
            place = slides.index(slide) + (-0.2 if source == "annotations" else 0.2)
            _violin(axes, members[size].dropna() / unit, place, SOURCE_COLOURS[source], "horizontal", 0.38)
        axes.set(xlabel=title, xlim=(0, None), ylim=(len(slides) - 0.4, -0.6))
        axes.set_yticks(range(len(slides)), slides, parse_math=False)
    for source in vessels["source"].unique():
        figure.axes[0].fill([], [], color=SOURCE_COLOURS[source], alpha=0.4, label=source)
        figure.legends = [figure.legend(loc="outside upper right", ncols=2, frameon=False)]
    return png(figure)


def _violin(
    axes: Axes, values: pd.Series, place: float, colour: str, orientation: str = "vertical", width: float = 0.85
) -> None:
    """With a line over the middle half of the values, and a dot at their mean."""
    if values.nunique() > 1:
        drawn = axes.violinplot(values, [place], widths=width, showextrema=False, orientation=orientation)  # type: ignore[arg-type]
        drawn["bodies"][0].set(facecolor=colour, alpha=0.4)  # type: ignore[index]
    for along, style in ((values.quantile([0.25, 0.75]).to_numpy(), "-"), ([values.mean()], ".")):
        across = [place] * len(along)
        axes.plot(*((across, along) if orientation == "vertical" else (along, across)), style, color=colour)
