import cv2
import numpy as np
import pytest
from benchmarks.tma_cores import core_counts
from conftest import real_data

from lib.affine import rotation
from lib.metrics import precision_recall_f1
from lib.tma.finding import find_cores, tissue_evidence
from lib.tma.grid import grid_names, pair_cores

FEATURELESS = (lambda xy: np.ones(xy.shape[:2]),) * 2


def drawn_grid(rng, angle, pitch=(60, 70)):
    """Places and centres of 7 columns in 5 rows, bowed and uneven, with gaps and a whole column missing."""
    places = np.indices((7, 5)).reshape(2, -1).T
    places = places[(rng.random(35) > 0.15) & (places[:, 0] != 4) | (places.sum(axis=1) == 0)]
    xy = places * pitch + rng.normal(0, 2.5, places.shape) + 1.5 * (places[:, ::-1] - 2) ** 2
    return places, xy @ rotation(angle)


@pytest.mark.parametrize("angle", [0, 0.25, -0.5])
def test_cores_are_named_by_row_and_column_on_a_tilted_grid_with_gaps(angle):
    places, xy = drawn_grid(np.random.default_rng(1), angle)
    assert grid_names(xy) == [f"{'ABCDE'[row]}-{column + 1}" for column, row in places]


def test_one_core_and_one_row_are_named():
    assert grid_names(np.array([[5.0, 5]])) == ["A-1"]
    assert grid_names(np.array([[0.0, 0], [50, 2], [150, 5], [200, 6]])) == ["A-1", "A-2", "A-4", "A-5"]


@pytest.mark.parametrize("radius", [11, 20, 26])
def test_faint_broken_and_touching_cores_are_found_but_not_dust(radius):
    rng = np.random.default_rng(2)
    xy = drawn_grid(rng, 0.1, (56, 70))[1] + 120
    stain = np.zeros((600, 700), np.float32)
    for index, centre in enumerate(xy.astype(int).tolist()):
        cv2.circle(stain, centre, radius, 0.06 if index % 4 == 0 else 0.4, -1)
        if index % 5 == 1:
            cv2.line(stain, (centre[0], centre[1] - radius), (centre[0], centre[1] + radius), 0, radius // 2)
    stain[*rng.integers(0, 600, (2, 300))] = 0.6
    stain *= rng.uniform(0.6, 1.4, stain.shape)
    found, found_radius = find_cores(
        tissue_evidence((240 * np.exp(-stain[..., None] * (1, 1.2, 0.6))).astype(np.uint8))
    )
    assert len(found) == len(xy)
    errors = np.linalg.norm(found[:, None] - xy, axis=2).min(axis=0)
    assert np.median(errors) < 1.5
    assert errors.max() < radius
    assert found_radius == pytest.approx(radius, rel=0.2)


@pytest.mark.parametrize(("angle", "mirror"), [(0.03, 1), (np.pi, 1), (1.5, 1), (0, -1)])
def test_cores_pair_up_in_a_turned_scan_that_has_lost_its_first_row(angle, mirror):
    rng = np.random.default_rng(3)
    places, xy = drawn_grid(rng, 0.1)
    kept = rng.permutation(np.flatnonzero(places[:, 1] > 0))
    moving = (
        np.vstack([xy[kept] + rng.normal(0, 0.5, (len(kept), 2)), [[-200, 30]]]) * (mirror, 1) @ rotation(angle) + 900
    )
    assert pair_cores(25 * xy, 25 * moving, FEATURELESS).tolist() == [*kept, -1]


def test_a_perfect_grid_is_paired_by_what_its_cores_look_like():
    xy = np.indices((3, 2)).reshape(2, -1).T * 1000.0
    looks = (lambda um: np.sin(um @ (0.003, 0.0011)) ** 3, lambda um: np.sin(-um @ (0.003, 0.0011)) ** 3)
    assert pair_cores(xy, -xy, looks).tolist() == list(range(6))


def test_the_cores_of_real_overviews():
    paths = sorted(real_data("tma").glob("*.png"))
    assert precision_recall_f1(np.sum([core_counts(path, 25) for path in paths], axis=0))[2] >= 0.98
