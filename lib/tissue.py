"""Telling tissue from glass."""

import cv2
import numpy as np

TISSUE_MPP = 16.0
MIN_DARKENING = 0.07  # tissue absorbs at least this share of the light that glass passes, in some channel
BLANK_CHROMA, MAX_GLASS_GRAIN = 20, 4
MIN_PIECE_UM2 = 10_000
MAX_LUMEN_UM2 = 50_000
SATURATION_RANGE = (10, 30)  # of 255
OTSU_MIN_PIECE_UM2, OTSU_MAX_HOLE_UM2 = 785_000, 7_850  # circles of 1 mm and 0.1 mm


def tissue_mask(rgb: np.ndarray, mpp: float) -> np.ndarray:
    """(height, width) booleans for an overview, with lumina filled and dust dropped.

    Each slide is compared with its own glass, not split at Otsu's threshold, which would cut an image that is
    all tissue in two and lose a pale section beside a dark spot.
    """
    blank = _is_empty(rgb)
    darkest_glass_rgb = np.floor(glass_colour(rgb, blank) * (1 - MIN_DARKENING))
    is_clear = cv2.inRange(rgb, darkest_glass_rgb, np.full(3, 255.0)) > 0
    mask = cv2.medianBlur((~blank & ~is_clear).astype(np.uint8), 5) > 0
    mask = ~without_small_pieces(~mask, MAX_LUMEN_UM2 / mpp**2)
    return without_small_pieces(mask, MIN_PIECE_UM2 / mpp**2)


def otsu_tissue_mask(rgb: np.ndarray, mpp: float) -> np.ndarray:
    """Budelmann et al.'s mask: the darker of Otsu's two classes of grey, in large pieces, smoothed."""
    _, dark = cv2.threshold(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)
    mask = ~without_small_pieces(dark == 0, OTSU_MAX_HOLE_UM2 / mpp**2)
    mask = cv2.medianBlur(without_small_pieces(mask, OTSU_MIN_PIECE_UM2 / mpp**2).astype(np.uint8), 5)
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, disc(2)) > 0


def saturation_tissue_mask(rgb: np.ndarray, mpp: float) -> np.ndarray:
    """Brázdil et al.'s mask: Otsu's threshold on the saturation, then a closing and an opening.

    The threshold has a ceiling, or it would cut an image that is all tissue in two.
    """
    saturation = cv2.extractChannel(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV), 1)
    threshold = np.clip(cv2.threshold(saturation, 0, 1, cv2.THRESH_OTSU)[0], *SATURATION_RANGE)
    closed = cv2.morphologyEx((saturation > threshold).view(np.uint8), cv2.MORPH_CLOSE, disc(40 / mpp))
    return cv2.morphologyEx(closed, cv2.MORPH_OPEN, disc(16 / mpp)) > 0


def glass_colour(rgb: np.ndarray, blank: np.ndarray | None = None) -> np.ndarray:
    """The 8-bit RGB of an overview's glass; white if it shows none."""
    blank = _is_empty(rgb) if blank is None else blank
    samples = rgb[::4, ::4][blank[::4, ::4] & (rgb[::4, ::4, 1] > 150)]
    # Pure white is padding, if there is glass of another shade as well.
    shaded = samples[samples.min(axis=1) < 253]
    samples = shaded if len(shaded) > 0.15 * len(samples) else samples
    return (np.median(samples, axis=0) if len(samples) else np.full(3, 255)).astype(np.uint8)


def stain_centre(rgb: np.ndarray) -> np.ndarray:
    """The (x, y) centre of an overview's colour. Glass, and padding in white, grey or black, do not move it."""
    moments = cv2.moments(cv2.subtract(_chroma(rgb), np.array([BLANK_CHROMA], float)))
    return np.array([moments["m10"], moments["m01"]]) / max(moments["m00"], 1) + 0.5


def with_margin(tissue: np.ndarray) -> np.ndarray:
    """Where networks look: the tissue and three cells around it."""
    return cv2.dilate(tissue.astype(np.uint8), np.ones((7, 7), np.uint8)) > 0


def area_mm2(mask: np.ndarray, mpp: float) -> float:
    return float(np.count_nonzero(mask)) * (mpp / 1000) ** 2


def is_blank(rgb: np.ndarray, max_contrast: int = 7) -> np.ndarray:
    """Smooth and colourless: glass, and the white, grey or black that scanners put where they did not look."""
    return (_contrast(rgb) <= max_contrast) & (_chroma(rgb) < BLANK_CHROMA)


def without_small_pieces(mask: np.ndarray, min_area_px: float) -> np.ndarray:
    _, pieces, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)
    is_kept = stats[:, cv2.CC_STAT_AREA] >= min(min_area_px, mask.size / 4)
    is_kept[0] = False
    return is_kept[np.asarray(pieces, np.int32)]


def outside_of(mask: np.ndarray) -> np.ndarray:
    """What can be reached from the image's border without crossing the mask."""
    padded = np.pad(mask, 1).astype(np.uint8)
    cv2.floodFill(padded, None, (0, 0), 2)
    return padded[1:-1, 1:-1] == 2


def disc(radius_px: float) -> np.ndarray:
    """A round kernel, for OpenCV's morphology."""
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(radius_px) + 1,) * 2)


def _is_empty(rgb: np.ndarray) -> np.ndarray:
    """Blank, and not just here and there: pale tissue has smooth pixels, but no smooth stretches."""
    blank = is_blank(rgb)
    empty = blank & (cv2.medianBlur(_contrast(rgb), 5) <= MAX_GLASS_GRAIN)
    return empty if empty[::4, ::4].any() else blank


def _contrast(rgb: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(cv2.extractChannel(rgb, 1), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))


def _chroma(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = cv2.split(rgb)
    return cv2.max(cv2.max(red, green), blue) - cv2.min(cv2.min(red, green), blue)
