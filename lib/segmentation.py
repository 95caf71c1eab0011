"""Running a U-Net over a whole slide."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import product

import cv2
import numpy as np

from .parallel import map_in_order
from .rasters import cells_in
from .slides import Slide
from .study import MaskStudy
from .tiling import UNET_STRIDE_PX, Window, windows_over
from .tissue import TISSUE_MPP, disc, with_margin

PredictMask = Callable[[np.ndarray], np.ndarray]  # (height, width, 3) RGB to (height, width) probabilities

BLOCK_PX = 256
GLASS_GREEN = 180  # H&E is darker; strips of it that are too thin for the tissue mask are kept


def segment_slide(
    slide: Slide, tissue: np.ndarray, predict: PredictMask, study: MaskStudy
) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
    """The probabilities at the study's scale, in blocks, each with its place. What does not come is glass.

    Where windows overlap, they are averaged, each fading towards its edge. A block comes as soon as
    its last window is in, so that only those along one seam are ever held.
    """
    width, height = slide.size_at(study.mpp)
    overlap_px = study.px(study.tiling.overlap_um)
    fade_px = overlap_px if study.tiling.blending == "fade" else 1
    near_tissue = with_margin(tissue)
    is_open = cv2.dilate(tissue.view(np.uint8), disc(1)) == 0
    windows = windows_over(near_tissue, TISSUE_MPP / study.mpp, study.px(study.tiling.window_um), overlap_px)
    windows = [
        window._replace(xyxy=tuple(np.clip(window.xyxy, 0, (width, height) * 2).tolist()))
        for window in windows
        if window.core_xyxy[0] < width and window.core_xyxy[1] < height
    ]

    def votes_of(window: Window) -> np.ndarray:
        """(2, height, width): the weighted probabilities, and the weights."""
        x0, y0, x1, y1 = window.xyxy
        rgb = slide.read((x0 * study.mpp / slide.mpp, y0 * study.mpp / slide.mpp), (x1 - x0, y1 - y0), study.mpp)
        fades = (np.minimum(np.arange(1, n + 1), np.arange(n, 0, -1)).clip(0, fade_px) for n in rgb.shape[:2])
        weights = np.outer(*(fade.astype(np.float32) / fade_px for fade in fades))
        # A network that has learnt lumina cannot tell them from open glass, which is wider than it sees.
        is_glass = cells_in(is_open, window.xyxy, study.mpp / TISSUE_MPP) & (rgb[..., 1] > GLASS_GREEN)
        return np.stack([mean_of_views(rgb, predict, study.tiling.views) * ~is_glass * weights, weights])

    waiting_for = Counter(block for window in windows for block in _blocks_under(window))
    sums: dict[tuple[int, int], np.ndarray] = {}
    for window, votes in zip(windows, map_in_order(votes_of, windows), strict=True):
        x0, y0 = window.xyxy[:2]
        for top, left in _blocks_under(window):
            part = votes[:, max(0, top - y0) : top + BLOCK_PX - y0, max(0, left - x0) : left + BLOCK_PX - x0]
            total = sums.setdefault((top, left), np.zeros((2, BLOCK_PX, BLOCK_PX), np.float32))
            total[:, max(0, y0 - top) :, max(0, x0 - left) :][:, : part.shape[1], : part.shape[2]] += part
            waiting_for[top, left] -= 1
            if not waiting_for[top, left]:
                del waiting_for[top, left]
                weighted, weights = sums.pop((top, left))[:, : height - top, : width - left]
                place = np.s_[top : top + weights.shape[0], left : left + weights.shape[1]]
                yield place, weighted / np.maximum(weights, 1e-12)


def mean_of_views(rgb: np.ndarray, predict: PredictMask, view_count: int) -> np.ndarray:
    """The probabilities of an image of any size, averaged over turned and mirrored copies of it."""
    height, width = rgb.shape[:2]
    rgb = cv2.copyMakeBorder(rgb, 0, -height % UNET_STRIDE_PX, 0, -width % UNET_STRIDE_PX, cv2.BORDER_REFLECT)
    total = np.zeros(rgb.shape[:2], np.float32)
    for turns, mirror in [(0, 1), (1, -1), (2, 1), (3, -1), (1, 1), (0, -1), (3, 1), (2, -1)][:view_count]:
        total += np.rot90(predict(np.ascontiguousarray(np.rot90(rgb[:, ::mirror], turns))), -turns)[:, ::mirror]
    return total[:height, :width] / view_count


def _blocks_under(window: Window) -> Iterator[tuple[int, int]]:
    x0, y0, x1, y1 = window.xyxy
    return product(range(y0 - y0 % BLOCK_PX, y1, BLOCK_PX), range(x0 - x0 % BLOCK_PX, x1, BLOCK_PX))
