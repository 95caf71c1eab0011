import numpy as np
import pytest

from lib.tiling import STRIDE_PX, windows_over


@pytest.mark.parametrize("seed", range(20))
def test_every_tissue_pixel_is_in_exactly_one_core(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(rng.integers(1, 150, 2)) < rng.choice([0.002, 0.5])
    px_per_cell, window_px = rng.uniform(2, 6), int(rng.integers(200, 500))
    rows, columns = (((np.arange(int(n * px_per_cell)) + 0.5) / px_per_cell).astype(int) for n in mask.shape)
    is_tissue = mask[rows][:, columns]
    owners = np.zeros(is_tissue.shape, int)
    for window in windows_over(mask, px_per_cell, window_px, 90, shift_px=int(rng.integers(0, 300))):
        x0, y0, x1, y1 = np.maximum(window.core_xyxy, 0)
        owners[y0:y1, x0:x1] += 1
        size = np.subtract(window.xyxy[2:], window.xyxy[:2])
        assert not any(size % STRIDE_PX)
        assert max(size) <= window_px
        assert min(np.abs(np.subtract(window.core_xyxy, window.xyxy))) >= 45
    assert owners.max() <= 1
    assert owners[is_tissue].all()


def test_glass_is_not_read():
    mask = np.zeros((1000, 1000), bool)
    assert windows_over(mask, 4, 768, 96) == []
    mask[20:28, 40:44] = True
    assert [window.core_xyxy for window in windows_over(mask, 4, 768, 96)] == [(160, 80, 176, 112)]
