import numpy as np
import pytest
from msgspec.structs import replace

from lib.epithelium.dab import dab_threshold, epithelium_mask, lost_tissue
from lib.study import load_study

SETTINGS = load_study("epithelium").restaining


def amounts(*groups):
    rng = np.random.default_rng(0)
    return np.concatenate([rng.normal(mean, 0.03, count) for mean, count in groups])


@pytest.mark.parametrize("method", ["isodata", "minimum"])
@pytest.mark.parametrize(
    "groups",
    [
        [(0.02, 9000), (0.7, 0)],
        [(0.22, 9000), (0.7, 0)],
        [(0.02, 9000), (0.7, 9)],
        [(0.05, 5000), (0.35, 5000)],
        [(0, 0), (1.1, 9000)],
    ],
    ids=["negative", "brown background", "a few cells", "weak", "all positive"],
)
def test_the_threshold_parts_background_from_positive_cells(groups, method):
    dab = amounts(*groups)
    assert np.sum(dab > dab_threshold(dab, replace(SETTINGS, threshold=method))) == pytest.approx(groups[1][1], abs=2)


def test_nuclei_are_filled_specks_dropped_and_swelling_into_glass_cut_off():
    is_positive, he = np.zeros((100, 100), bool), np.full((100, 100, 3), 0.4, np.float32)
    is_positive[10:60, 10:64] = is_positive[80:83, 20:23] = True
    is_positive[20:28, 20:28] = False
    he[:, 60:] = 0
    expected = np.zeros((100, 100), bool)
    expected[10:60, 10:60] = True
    assert np.array_equal(epithelium_mask(is_positive, he, 1.0, SETTINGS), expected)


def test_tissue_that_came_off_is_lost_but_a_lumen_and_pale_stroma_are_not():
    he, restain = np.full((300, 300, 3), 0.4, np.float32), np.full((300, 300, 3), 0.04, np.float32)
    restain[:100, :100] = restain[200:, 200:] = he[200:, 200:] = 0
    assert lost_tissue(he, restain, 1.0)[[50, 150, 250], [50, 150, 250]].tolist() == [True, False, False]
