import numpy as np
import pytest

from lib.augmentation import damage, recolour, rescan
from lib.tissue import glass_colour


@pytest.mark.parametrize("restain_share", [0, 1])
def test_colours_vary_but_the_structure_stays(kidney, restain_share):
    rng, crop = np.random.default_rng(0), kidney[0][400:560, 400:560]
    results = [recolour(crop, glass_colour(kidney[0]), rng, restain_share) for _ in range(30)]
    assert np.std([result.mean(axis=(0, 1)) for result in results], axis=0).min() > 10
    assert min(np.corrcoef(crop.sum(axis=2).ravel(), each.sum(axis=2).ravel())[0, 1] for each in results) > 0.6


def test_glass_stays_glass():
    rng, glass_rgb = np.random.default_rng(0), np.array([220, 215, 220], np.uint8)
    for _ in range(100):
        result = rescan(recolour(damage(np.tile(glass_rgb, (32, 32, 1)), glass_rgb, rng), glass_rgb, rng, 0.5), rng)
        assert result.mean() > 190
