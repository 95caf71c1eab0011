"""From DAB to a mask (Brázdil et al.), for an H&E image and its re-stain that lie on one another."""

from contextlib import suppress

import cv2
import numpy as np
from skimage import filters

from ..stains import separate
from ..study import Restaining
from ..tissue import disc, without_small_pieces

GLASS_DENSITY = 0.15  # summed over the channels: the paper's "white background"
EDGE_BLUR_UM = 1.0
LOST_DENSITY, LOST_RADIUS_UM = 0.06, 20
MAX_BACKGROUND_DAB, MAX_RISE = 0.3, 0.5
CROSS_TALK = 0.12  # of haematoxylin, which in a dark nucleus passes for DAB


def dab_amount(density: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    haematoxylin, dab = cv2.split(separate(density, vectors))
    return dab - CROSS_TALK * np.maximum(haematoxylin, 0)


def dab_background(dab: np.ndarray, percentile: float) -> float:
    """What unstained tissue shows. It has a ceiling, for a sample in which most pixels are positive."""
    return float(np.clip(np.percentile(dab, percentile), 0, MAX_BACKGROUND_DAB)) if len(dab) else 0.0


def dab_threshold(dab: np.ndarray, settings: Restaining) -> float:
    """From a sample of tissue pixels.

    Any automatic threshold splits what it is given: noise, if no cell is positive, and the positive cells, if all
    are. So it is kept within a range above the background.
    """
    background = dab_background(dab, 15)
    counts, edges = np.histogram(dab.clip(0, 2), 128, (0, 2))
    method = filters.threshold_minimum if settings.threshold == "minimum" else filters.threshold_isodata
    threshold = 0.0
    if np.count_nonzero(counts) > 1:
        used = slice(np.flatnonzero(counts)[0], np.flatnonzero(counts)[-1] + 1)
        # A histogram with one peak has no minimum, which scikit-image reports as an error.
        with suppress(RuntimeError):
            threshold = method(hist=(counts[used], (edges[1:] + edges[:-1])[used] / 2))
    return background + float(np.clip(threshold - background, settings.min_dab, max(settings.min_dab, MAX_RISE)))


def epithelium_mask(is_positive: np.ndarray, he_density: np.ndarray, mpp: float, settings: Restaining) -> np.ndarray:
    """Positive pixels with their nuclei, less specks and what is glass in the H&E: re-stained tissue swells."""
    filled = ~without_small_pieces(~is_positive, settings.nucleus_um2 / mpp**2)
    # The blurred edge of tissue lies where it is half as dense as just inside, not where the glass ends.
    total, edge = _total(he_density), disc(max(1, EDGE_BLUR_UM / mpp))
    is_near_glass = cv2.dilate((total < GLASS_DENSITY).view(np.uint8), edge) > 0
    glass = is_near_glass & (total < np.maximum(GLASS_DENSITY, cv2.dilate(total, edge) / 2))
    glass = without_small_pieces(glass, settings.speck_um2 / mpp**2)
    return without_small_pieces(filled & ~glass, settings.speck_um2 / mpp**2)


def is_glass(density: np.ndarray) -> np.ndarray:
    return _total(density) < GLASS_DENSITY


def lost_tissue(he_density: np.ndarray, restain_density: np.ndarray, mpp: float) -> np.ndarray:
    """Tissue of the H&E that has come off the slide since. It shows no DAB, but that does not make it stroma."""
    height, width = he_density.shape[:2]
    coarse_size = max(1, round(width * mpp / 4)), max(1, round(height * mpp / 4))
    before, after = (
        cv2.resize(_total(each), coarse_size, interpolation=cv2.INTER_AREA) for each in (he_density, restain_density)
    )
    empty = cv2.morphologyEx((after < LOST_DENSITY).view(np.uint8), cv2.MORPH_OPEN, disc(LOST_RADIUS_UM / 4))
    lost = cv2.morphologyEx(empty * (before > GLASS_DENSITY), cv2.MORPH_OPEN, disc(1))
    return cv2.resize(cv2.dilate(lost, disc(2)) * np.uint8(255), (width, height)) > 127


def _total(density: np.ndarray) -> np.ndarray:
    return cv2.transform(density, np.ones((1, 3)))
