"""Pairs of images whose true transform is known, for the tests and benchmarks of registration."""

import cv2
import numpy as np

from lib.affine import linear_about, rotation
from lib.registration.transform import Transform, dense_map
from lib.stains import FIXED_VECTORS, estimate_stains, optical_density, separate
from lib.tissue import glass_colour


def known_warp(size, rng, bend_px, angle=0.0, scale=1.0, is_mirrored=False, bend_count=5):
    """A transform of an image of `size` (width, height), and the size of the canvas that holds the result."""
    linear = scale * rotation(angle) @ np.diag([-1 if is_mirrored else 1, 1])
    canvas = np.ceil(np.abs(linear) @ size + 4 * bend_px * scale).astype(int)
    bends = cv2.resize(rng.normal(0, bend_px, (bend_count, bend_count, 2)), (81, 81), interpolation=cv2.INTER_CUBIC)
    affine = linear_about(linear, np.divide(size, 2), canvas / 2)
    return Transform(affine).after(bends, np.zeros(2), max(size) / 80), tuple(canvas.tolist())


def warped(rgb, truth, canvas, fill=(255, 255, 255)):
    if (scale := np.sqrt(abs(np.linalg.det(truth.affine[:, :2])))) < 0.9:
        rgb = cv2.GaussianBlur(rgb, (0, 0), 0.4 / scale)
    xs, ys = cv2.split(dense_map(truth.to_fixed, canvas) - 0.5)
    return cv2.remap(rgb, xs, ys, cv2.INTER_LINEAR, borderValue=[int(value) for value in fill])


def smooth_noise(shape, grain_px, rng):
    coarse = rng.standard_normal((int(shape[0] / grain_px) + 2, int(shape[1] / grain_px) + 2), np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def in_colour(amounts, names, rng):
    density = np.dstack(amounts) @ np.array([FIXED_VECTORS[name] for name in names], np.float32)
    noise = 2 * rng.standard_normal(density.shape, np.float32)
    return np.clip(245 * np.exp(-cv2.GaussianBlur(density, (0, 0), 0.7)) + noise, 0, 255).astype(np.uint8)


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
