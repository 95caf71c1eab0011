"""What is measured in a slide: a stain, a channel of the image, or fat."""

import re
from typing import Literal, NamedTuple

import numpy as np

from ..errors import InputError
from ..sheet import Entry
from ..slides import Slide
from ..stains import Stains, estimate_stains, fixed_stains, given_stains, optical_density
from .fat import MAX_FAT_MPP
from .section import GRID_MPP, Section

CHANNELS = ("red", "green", "blue")
SIGNAL_NAMES = ("H", "E", "DAB", "fat", "density", *CHANNELS)
SAMPLE_COUNT, SAMPLE_SIDE_PX = 48, 64

Basis = Literal["optical density", "pixel value", "share of area"]


class Signal(NamedTuple):
    """The weighted sum of the channels of a `basis`, which is also its unit."""

    name: str
    basis: Basis
    weights: np.ndarray
    method: str = ""


def signal_names(text: str) -> list[str]:
    """From names with anything between them: `H, E`, `dab`, `green red`."""
    spelling = {name.casefold(): name for name in SIGNAL_NAMES}
    words = re.findall(r"\w+", text.casefold())
    if unknown := [word for word in words if word not in spelling]:
        raise InputError(f"the signal '{unknown[0]}' is none of {', '.join(SIGNAL_NAMES)}")
    return list(dict.fromkeys(spelling[word] for word in words))


def choose_signals(entry: Entry, names: list[str], slide: Slide, section: Section, mpp: float) -> list[Signal]:
    """The signals named, or else those that suit the slide. It will be read at `mpp`."""
    signals = {name: Signal(name, "pixel value", np.eye(3)[index]) for index, name in enumerate(CHANNELS)}
    if section.is_fluorescent:
        kind, usual = "fluorescence", list(CHANNELS)
    else:
        kind, usual = "grey", ["density"]
        signals["density"] = Signal("density", "optical density", np.full(3, 1 / 3))
        if mpp <= MAX_FAT_MPP:
            signals["fat"] = Signal("fat", "share of area", np.array([1 / 255]))
        if np.ptp(section.overview[::4, ::4], axis=2).any():
            stains = _stains_of(entry, names, slide, section, mpp)
            for name, weights in zip(stains.names, np.linalg.pinv(stains.vectors).T, strict=True):
                signals[name] = Signal(name, "optical density", weights, str(stains))
            kind, usual = " and ".join(stains.names), ["DAB"] if "DAB" in stains.names else ["H", "E", "fat"]
    if absent := [name for name in names if name not in signals]:
        raise InputError(f"{entry.name} ({kind}, {mpp:.3g} µm/px) has no signal {absent[0]}, only {', '.join(signals)}")
    return [signals[name] for name in names or usual if name in signals]


def _stains_of(entry: Entry, names: list[str], slide: Slide, section: Section, mpp: float) -> Stains:
    if given := given_stains(entry.stain_vectors):
        return given
    spots_l0 = np.argwhere(section.tissue[::4, ::4])[:, ::-1] * 4 * GRID_MPP / slide.mpp
    spots_l0 = np.random.default_rng(0).choice(spots_l0, SAMPLE_COUNT) if len(spots_l0) else np.zeros((1, 2))
    sample = np.vstack([slide.read((x, y), (SAMPLE_SIDE_PX,) * 2, mpp) for x, y in spots_l0.round()])
    stains = estimate_stains(optical_density(sample, section.glass_rgb).reshape(-1, 3))
    # An antibody that binds little or nothing leaves no brown to recognise: the sheet has to tell.
    is_he = re.search(r"\bh\W*(and)?\W*e\b|eosin", entry.stain.casefold()) or "E" in names
    is_antibody = not is_he and (entry.stain or "DAB" in names) and stains.source.startswith("fixed")
    if is_antibody or "DAB" in names or (stains.names[1] == "DAB" and not is_he):
        # Where a weak stain is everywhere, no pixel shows haematoxylin alone, and an estimate would hide some DAB.
        return fixed_stains("DAB")
    return stains if stains.names[1] == "E" else fixed_stains("E")
