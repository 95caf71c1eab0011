"""Separating stains: optical density, and the colour vectors of a slide's two stains."""

from typing import Literal, NamedTuple

import cv2
import numpy as np

from .errors import InputError

DENSITY_OF_VALUE = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)
# Ruifrok and Johnston 2001: optical density in red, green and blue.
FIXED_VECTORS = {"H": (0.650, 0.704, 0.286), "E": (0.072, 0.990, 0.105), "DAB": (0.268, 0.570, 0.776)}
MIN_STAINED_DENSITY, MAX_STAINED_DENSITY = 0.25, 5.0  # vector lengths; beyond the upper, a channel has run out
MIN_STAINED_PIXELS = 200
MIN_SEPARATION_DEGREES = 12  # closer than this, two vectors are one stain and its noise
MAX_DEGREES_FROM_FIXED = 30


class Stains(NamedTuple):
    """Haematoxylin first, then `E` or `DAB`. `source` says how the (2, 3) unit `vectors` were come by."""

    names: tuple[str, str]
    vectors: np.ndarray
    source: str

    def __str__(self) -> str:
        vectors = (" ".join(f"{value:.3f}" for value in vector) for vector in self.vectors)
        return f"{', '.join(map(' '.join, zip(self.names, vectors, strict=True)))} ({self.source})"


def optical_density(rgb: np.ndarray, glass_rgb: np.ndarray) -> np.ndarray:
    """(height, width, 3) float32, by Beer and Lambert's law: 0 on glass, and additive over stains."""
    return cv2.LUT(rgb, np.maximum(DENSITY_OF_VALUE[:, None, None] - DENSITY_OF_VALUE[glass_rgb], 0))


def separate(density: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """(..., stains) amounts, by least squares."""
    return density @ np.linalg.pinv(vectors).astype(np.float32)


def fixed_stains(counterstain: str) -> Stains:
    return Stains(("H", counterstain), _fixed("H", counterstain), "fixed")


def given_stains(text: str) -> Stains | None:
    """From six numbers: haematoxylin's red, green and blue density, then the other stain's, as QuPath shows them."""
    if not text:
        return None
    try:
        vectors = np.array(text.replace(",", ".").split(), float).reshape(2, 3)
    except ValueError:
        raise InputError(f"stain vectors are six numbers with spaces between, not '{text}'") from None
    if not (np.isfinite(vectors).all() and vectors.any(axis=1).all() and _degrees(*_unit(vectors)) > 3):
        raise InputError(f"the stain vectors '{text}' are not two different colours")
    return Stains(("H", _counterstain(_unit(vectors)[1:])), _unit(vectors), "given")


def estimate_stains(density: np.ndarray, method: Literal["macenko", "nmf"] = "nmf") -> Stains:
    """A slide's two stains from the (N, 3) densities of a sample of its pixels. Estimate once for each slide.

    Where the pixels cannot tell, as on glass or with one stain alone, the fixed vectors stand in.
    """
    lengths = np.linalg.norm(density, axis=1)
    stained = density[(lengths > MIN_STAINED_DENSITY) & (lengths < MAX_STAINED_DENSITY)].astype(float)
    if len(stained) < MIN_STAINED_PIXELS:
        return Stains(("H", "E"), _fixed("H", "E"), "fixed: too little stained tissue")
    stained = stained[:: max(1, len(stained) // 20_000)]
    vectors = macenko(stained)
    names = ("H", _counterstain(vectors))
    fixed = _fixed(*names)
    if _degrees(*vectors) < MIN_SEPARATION_DEGREES:
        return Stains(names, fixed, "fixed: one stain only")
    if method == "nmf":
        vectors = sparse_nmf(stained, vectors)
    # One to one, so that both names cannot pick the same vector.
    vectors = max(vectors, vectors[::-1], key=lambda order: np.sum(order * fixed))
    if max(map(_degrees, vectors, fixed)) > MAX_DEGREES_FROM_FIXED:
        return Stains(names, fixed, f"fixed: the colours are not those of {' and '.join(names)}")
    return Stains(names, vectors, method)


def macenko(stained: np.ndarray) -> np.ndarray:
    """The extreme colours in the plane that holds most of the densities (Macenko et al. 2009), in no set order."""
    plane = np.linalg.eigh(stained.T @ stained)[1][:, [2, 1]]
    plane *= np.sign(plane[:, 0].sum())
    along, across = (stained @ plane).T
    angles = np.percentile(np.arctan2(across, along), [1, 99])
    return _unit(np.maximum(np.column_stack([np.cos(angles), np.sin(angles)]) @ plane.T, 1e-6))


def sparse_nmf(stained: np.ndarray, vectors: np.ndarray, sparsity: float = 0.02) -> np.ndarray:
    """Improve `vectors` so that few stains explain each pixel (Vahadane et al. 2016), by coordinate descent."""
    vectors, amounts = vectors.copy(), np.maximum(separate(stained, vectors), 0)
    for _ in range(20):
        for this, other in ((0, 1), (1, 0)):
            rest = stained - np.outer(amounts[:, other], vectors[other])
            amounts[:, this] = np.maximum(rest @ vectors[this] - sparsity, 0)
            vectors[this] = _unit(np.maximum(amounts[:, this] @ rest, 0) + 1e-9 * vectors[this])
    return vectors


def _counterstain(vectors: np.ndarray) -> str:
    """Only DAB takes more blue than green."""
    return "DAB" if np.any(vectors[:, 2] > 0.85 * vectors[:, 1]) else "E"


def _fixed(*names: str) -> np.ndarray:
    return _unit(np.array([FIXED_VECTORS[name] for name in names]))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _degrees(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.degrees(np.arccos(np.clip(first @ second, -1, 1))))
