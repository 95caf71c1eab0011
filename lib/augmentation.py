"""Making one laboratory's crops look like those of other stains and scanners."""

import cv2
import numpy as np
import shapely

from .stains import optical_density


def recolour(rgb: np.ndarray, glass_rgb: np.ndarray, rng: np.random.Generator, restain_share: float) -> np.ndarray:
    """The same tissue in other colours, on other glass. 8-bit RGB in and out."""
    density = optical_density(rgb, glass_rgb)
    if rng.random() < restain_share:
        density = _restained(density, rng)
    else:
        mixing = np.eye(3) + rng.normal(0, 0.15, (3, 3)) * rng.random()
        density = cv2.transform(density, mixing * np.exp(rng.uniform(-0.7, 0.4)))
    glass_density = rng.uniform(0, 0.2) + rng.normal(0, 0.02, 3).astype(np.float32)
    return np.clip(256 * np.exp(-density - glass_density) - 1, 0, 255).astype(np.uint8)


def jitter_colours(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Brázdil et al.'s changes of brightness, contrast, hue and saturation, in steps of 1/256."""
    hue, saturation, value = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV_FULL))
    hsv = [hue + np.uint8(rng.integers(-64, 65) % 256), cv2.add(saturation, np.array([rng.uniform(-10, 10)])), value]
    shifted, contrast = cv2.cvtColor(cv2.merge(hsv), cv2.COLOR_HSV2RGB_FULL), rng.uniform(0.7, 1.3)
    return cv2.addWeighted(shifted, contrast, shifted, 0, (1 - contrast) * shifted.mean() + rng.uniform(-64, 64))


def bend(images: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Square images, all through one smooth deformation."""
    side, grain = len(images[0]), int(rng.integers(3, 8))
    shifts = rng.standard_normal((grain, grain, 2), np.float32) * (rng.uniform(0.05, 0.18) * side / grain)
    xs, ys = (
        np.indices((side, side), np.float32)[::-1] + cv2.resize(shifts, (side, side), interpolation=cv2.INTER_CUBIC).T
    )
    xs, ys = np.ascontiguousarray(xs), np.ascontiguousarray(ys)
    return [cv2.remap(image, xs, ys, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT) for image in images]


def damage(rgb: np.ndarray, glass_rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The same tissue with small tears, or with a fold or a stretch that was cut too thick."""
    height, width = rgb.shape[:2]
    grain = int(rng.integers(3, 14))
    field = cv2.resize(rng.standard_normal((grain, grain), np.float32), (width, height), interpolation=cv2.INTER_CUBIC)
    if grain > 7:
        thickness = np.clip((rng.uniform(1.1, 1.9) - field) * 8, 0, 1)
    elif rng.random() < 0.5:
        thickness = 1 + rng.uniform(0.4, 1.2) * (np.abs(field - 1) < rng.uniform(0.05, 0.25)).astype(np.float32)
    else:
        thickness = np.exp(0.3 * field)
    transmitted = np.minimum((rgb + np.float32(1)) / (glass_rgb + np.float32(1)), 1)
    return (glass_rgb * transmitted ** thickness[..., None]).astype(np.uint8)


def with_blood(rgb: np.ndarray, glass_rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The same H&E with red cells, loose or packed, in some of its lumina."""
    side = len(rgb)
    settled, cells = (
        cv2.resize(rng.standard_normal((grain, grain), np.float32), (side, side)) for grain in (5, side // 2)
    )
    is_empty = np.clip((rgb[..., 1] / max(1, glass_rgb[1]) - 0.7) * 5, 0, 1)
    filling = np.clip(2 * settled + cells + rng.uniform(-0.5, 2), 0, 1) * is_empty * (1 + 0.2 * cells)
    density = rng.uniform((0.05, 0.7, 0.4), (0.25, 1.4, 0.8))
    return (rgb * np.exp(-np.maximum(filling, 0)[..., None] * density)).astype(np.uint8)


def with_steatosis(
    rgb: np.ndarray, mpp: float, spared: shapely.Geometry, glass_rgb: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The same liver with fat vacuoles, sparse or packed: in patches, or around the `spared` vessels."""
    side = len(rgb)
    typical_px = rng.uniform(6, 19) / mpp  # radius
    count = min(2500, int(np.exp(rng.uniform(np.log(0.03), np.log(1.0))) * (side / typical_px) ** 2))
    xy = rng.uniform(0, side - 1, (count, 2))
    radii = np.sort(np.minimum(typical_px * rng.lognormal(-0.2, 0.45, count), 36 / mpp))[::-1]
    room = np.full(count, np.inf) if spared.is_empty else shapely.distance(spared.simplify(1), shapely.points(xy))
    if not spared.is_empty and rng.random() < 0.5:
        is_fatty = room < rng.uniform(50, 250) / mpp
    else:
        grain = 2 + int(side * mpp / 250)
        patches = cv2.resize(
            rng.standard_normal((grain, grain), np.float32), (side, side), interpolation=cv2.INTER_CUBIC
        )
        is_fatty = patches[*xy.astype(int).T] > rng.uniform(-1.2, 0.5)
    is_fatty &= room > radii * 0.3

    # Drawn finer than the crop, so that the membranes between packed vacuoles stay as thin as they are.
    fine = 3
    fat = np.zeros((side * fine, side * fine), np.uint8)
    for (x, y), radius in zip((xy[is_fatty] * fine).tolist(), (radii[is_fatty] * fine).tolist(), strict=True):
        reach = int(radius * 0.55)
        if not fat[max(0, int(y) - reach) : int(y) + reach + 1, max(0, int(x) - reach) : int(x) + reach + 1].any():
            outline = (x, y), (2 * radius, 2 * radius * rng.uniform(0.75, 1)), rng.uniform(0, 180)
            cv2.ellipse(fat, outline, 255 if rng.random() < 0.8 else 190, -1)
            cv2.ellipse(fat, outline, 40, 1 if mpp > 4 else int(rng.integers(1, 3)))
    share = cv2.resize(fat, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    # Fatty cells are paler between their large vacuoles too.
    share = np.maximum(share, rng.uniform(0, 0.6) * cv2.GaussianBlur(share, (0, 0), 15 / mpp))[..., None]
    return (rgb + (glass_rgb.astype(np.float32) - rgb) * share).astype(np.uint8)


def rescan(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The same image with another scanner's focus, sharpening, noise and compression."""
    if rng.random() < 0.5:
        blurred = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.5, 1.1))
        sharpening = rng.uniform(-1, 1.5)
        rgb = cv2.addWeighted(rgb, 1 + sharpening, blurred, -sharpening, 0)
    if rng.random() < 0.15:
        noise = rng.standard_normal(rgb.shape, np.float32) * rng.uniform(1, 6)
        rgb = np.clip(rgb + noise, 0, 255).astype(np.uint8)
    if rng.random() < 0.15:
        _, encoded = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 95))])
        rgb = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return rgb


def _restained(density: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Split an image into what stains tell apart, and give each part a random colour and strength.

    Another stain is more than another hue: silver blackens the membranes that PAS makes pink, and eosin makes
    the cytoplasm dark that PAS leaves pale. Mixing the colour channels cannot imitate that.
    """
    total: np.ndarray = cv2.transform(density, np.full((1, 3), 1 / 3))
    typical = max(float(np.mean(total * total) / (np.mean(total) + 1e-6)), 0.15)
    total = total / typical
    red, green = density[..., 0] / typical, density[..., 1] / typical
    red_per_green = float(red.sum() / (green.sum() + 1e-6))
    blueness = red - red_per_green * green  # haematoxylin absorbs red; most counterstains do not
    detail = total - cv2.GaussianBlur(total, (0, 0), rng.uniform(1.5, 6))
    cytoplasm = np.tanh(total * rng.uniform(1.5, 4))
    parts = [
        (total ** rng.uniform(0.7, 2), rng.uniform(0, 1)),
        (cytoplasm, rng.uniform(0, 1.2)),
        (np.maximum(blueness, 0), rng.uniform(0, 5)),  # nuclei
        (np.maximum(-blueness, 0), rng.uniform(0, 4)),  # matrix
        (np.maximum(detail, 0), rng.uniform(0, 3)),  # membranes
    ]
    colours = rng.uniform(0.1, 1, (3, len(parts)))
    colours *= np.array([strength for _, strength in parts]) / colours.mean(axis=0)
    restained = np.stack([part for part, _ in parts], axis=-1) @ colours.T.astype(np.float32)
    gain = np.exp(rng.uniform(np.log(0.25), np.log(1.4))) / max(parts[0][1] + parts[1][1] + 0.3, 0.6)
    return restained * np.float32(gain)
