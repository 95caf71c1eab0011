"""What every kind of slide file offers, and how its pixels become 8-bit RGB."""

from typing import Protocol

import cv2
import numpy as np
from PIL import Image

from ..tiling import Tile


class SlideFile(Protocol):
    size_l0: tuple[int, int]
    downsamples: list[float]
    mpp_xy: list[float | None]

    def read(self, level: int, box: Tile, bin_px: int) -> Image.Image | np.ndarray:
        """8-bit RGB of a box in the level's own pixels, with each square of `bin_px` averaged."""

    def close(self) -> None: ...


def binned(pixels: np.ndarray, bin_px: int) -> np.ndarray:
    """Each square of `bin_px` averaged. The last row and column fill up the squares that they begin."""
    if bin_px == 1:
        return pixels
    below, right = (-side % bin_px for side in pixels.shape[:2])
    if below or right:
        pixels = cv2.copyMakeBorder(pixels, 0, below, 0, right, cv2.BORDER_REPLICATE)
    return cv2.resize(pixels, (pixels.shape[1] // bin_px, pixels.shape[0] // bin_px), interpolation=cv2.INTER_AREA)


def flattened(image: Image.Image, background: str) -> Image.Image:
    """8-bit RGB, with `background` showing through whatever is transparent."""
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    rgba = image if image.mode == "RGBA" else image.convert("RGBA")
    flat = Image.new("RGB", image.size, background)
    flat.paste(rgba, mask=rgba)
    return flat


def full_scale(sample: np.ndarray) -> float:
    """The value that stands for white. Cameras put 10 to 14 bits into a file's 16, so the pixels have to tell."""
    brightest = float(np.nanpercentile(sample, 99.9))  # a few saturated pixels must not darken the rest
    if sample.dtype.kind == "f" and brightest <= 1.5:
        return 1.0
    return 2.0 ** max(8, int(np.ceil(np.log2(max(brightest, 0) + 1)))) - 1


def as_image(values: np.ndarray, white: float, has_alpha: bool = False) -> Image.Image:
    """From (height, width, channels). One channel is grey; of several, the first three are red, green and blue."""
    if values.dtype != np.uint8:
        values = np.nan_to_num(values * np.float32(255 / white) + 0.5).clip(0, 255).astype(np.uint8)
    if has_alpha:
        return flattened(Image.fromarray(np.ascontiguousarray(values)), "white")
    if values.shape[2] == 1:
        return Image.fromarray(values[..., 0]).convert("RGB")
    return Image.fromarray(np.pad(values[..., :3], ((0, 0), (0, 0), (0, max(0, 3 - values.shape[2])))))
