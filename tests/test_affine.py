import numpy as np
import pytest

from lib.affine import apply_affine, chain, fit_affine, fit_similarity, linear_about, rotation, scale_of, scaling

XY = np.random.default_rng(0).uniform(0, 500, (30, 2))


def test_a_chain_applies_its_first_map_first():
    assert apply_affine(chain(scaling(1, (1, 0)), scaling(10)), np.array([1, 1])).tolist() == [20, 10]


def test_fits_recover_their_maps_and_ignore_weightless_points():
    similar = linear_about(1.2 * rotation(2.5), XY[0], XY[1])
    assert fit_similarity(XY, apply_affine(similar, XY)) == pytest.approx(similar)
    assert scale_of(similar) == pytest.approx(1.2)
    sheared = apply_affine(np.array([[1.1, 0.2, 5], [0, 0.9, -7]]), XY)
    weights = np.arange(30) % 2
    fitted = fit_affine(XY, sheared + 99 * (1 - weights[:, None]), weights)
    assert apply_affine(fitted, XY) == pytest.approx(sheared, abs=0.1)
