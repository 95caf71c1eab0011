"""Pairs of images whose true transform is known, for the tests and benchmarks of registration."""

import cv2
import numpy as np

from lib.phantoms.drawing import in_colour, smooth_noise
from lib.stains import estimate_stains, optical_density, separate
from lib.tissue import glass_colour


def drawn_he(side_um, mpp, rng):
    """A round core in H&E, with gland lumina and thousands of nuclei."""
    shape = (int(side_um / mpp),) * 2
    radii = np.hypot(*(np.indices(shape, np.float32) / shape[0] - 0.5))
    glands = smooth_noise(shape, 70 / mpp, rng)
    tissue = (radii + 0.02 * smooth_noise(shape, shape[0] / 5, rng) < 0.44) & (glands < 1.1)
    nuclei = np.zeros(shape, np.uint8)
    for xy in rng.uniform(0, shape[0] - 1, (int(side_um**2 / 130), 2)):
        if glands[int(xy[1]), int(xy[0])] > 0.2 or rng.random() < 0.4:
            axes = rng.uniform((4, 5), (6, 9)) / mpp
            cv2.ellipse(nuclei, (xy.tolist(), axes.tolist(), rng.uniform(0, 180)), int(rng.integers(130, 255)), -1, 16)
    eosin = np.maximum(0.55 + 0.12 * smooth_noise(shape, 4 / mpp, rng) - 0.1 * glands, 0)
    return in_colour([(nuclei / np.float32(200) + 0.08) * tissue, eosin * tissue], ("H", "E"), rng)


def restained(he_rgb, mpp, rng):
    """The section's own haematoxylin, paler, with DAB on part of it. Borders swell by 2 µm and a tenth is lost."""
    density = optical_density(he_rgb, glass_colour(he_rgb))
    amounts = np.maximum(separate(density, estimate_stains(density.reshape(-1, 3)[::7]).vectors), 0)
    haematoxylin, eosin = amounts[..., 0], amounts[..., 1]
    swelling = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(2 / mpp) + 1,) * 2)
    cytoplasm = cv2.dilate(cv2.GaussianBlur(eosin, (0, 0), 1 / mpp), swelling)
    dab = cytoplasm * np.clip(4 * smooth_noise(eosin.shape, 90 / mpp, rng), 0.08, 1.3)
    is_kept = smooth_noise(eosin.shape, max(eosin.shape) / 8, rng) < 1.1
    return in_colour([0.7 * haematoxylin * is_kept, dab * is_kept], ("H", "DAB"), rng), is_kept
