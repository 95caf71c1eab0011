"""Registration from slides to a transform, on pairs whose answer is known."""

import cv2
import numpy as np
import pytest
from conftest import real_data
from PIL import Image
from sections import drawn_he, restained

from lib.affine import scaling
from lib.annotations.points import read_points
from lib.errors import InputError
from lib.phantoms.drawing import known_warp, warped
from lib.phantoms.kidney import draw_kidney
from lib.registration.nuclei import find_nuclei, pair_nuclei
from lib.registration.pair import register_pair
from lib.registration.scoring import landmark_scores
from lib.registration.transform import Transform, grid_nodes
from lib.slides import Slide

PROBES = grid_nodes((8, 8), np.array([330, 280]), 60).reshape(-1, 2)


@pytest.fixture
def register(tmp_path):
    def run(fixed_rgb, moving_rgb, mpp, moving_mpp=None, **options):
        for name, rgb in (("fixed", fixed_rgb), ("moving", moving_rgb)):
            Image.fromarray(rgb).save(tmp_path / f"{name}.tif")
        with Slide(tmp_path / "fixed.tif", mpp) as fixed, Slide(tmp_path / "moving.tif", moving_mpp or mpp) as moving:
            return register_pair(fixed, moving, **options)

    return run


@pytest.fixture(scope="module")
def other_stain():
    return draw_kidney((2400, 2000), "trichrome", np.random.default_rng(1))[0]


def errors_px(result, truth, xy):
    return np.linalg.norm(truth.to_fixed(result.transform.to_moving(xy)) - xy, axis=1)


@pytest.mark.parametrize(
    ("angle", "is_mirrored", "scale", "stated_scale", "fill"),
    [(0, False, 1, 1, 255), (2.4, True, 1, 1, 0), (4, False, 0.5, 0.5, 255), (5.5, True, 1.6, 1, 255)],
)
def test_any_angle_mirror_scale_and_canvas(
    register, kidney, other_stain, angle, is_mirrored, scale, stated_scale, fill
):
    truth, canvas = known_warp((1200, 1000), np.random.default_rng(0), 10, angle, scale, is_mirrored)
    result = register(kidney[0], warped(other_stain, truth, canvas, (fill,) * 3), 2.0, 2.0 / stated_scale)
    assert (result.quality.status, result.quality.method) == ("ok", "whole tissue")
    assert errors_px(result, truth, PROBES).mean() < 1


def test_a_missing_piece_control_tissue_and_dust(register, kidney, other_stain):
    rng = np.random.default_rng(1)
    torn = other_stain.copy()
    torn[:, 850:] = torn[0, 0]
    truth, canvas = known_warp((1200, 1000), rng, 8, 1.0)
    moving = np.pad(warped(torn, truth, canvas, torn[0, 0]), ((0, 0), (0, 700), (0, 0)), "edge")
    moving[500:1100, -700:] = draw_kidney((1400, 1200), "trichrome", rng)[0]
    for xy in rng.integers(0, 1500, (30, 2)):
        cv2.circle(moving, xy.tolist(), 5, (40, 40, 40), -1)
    result = register(kidney[0], moving, 2.0)
    assert result.quality.status == "ok"
    assert errors_px(result, truth, PROBES).mean() < 1


def test_a_barely_stained_section_is_still_registered(register, kidney, other_stain):
    truth, canvas = known_warp((1200, 1000), np.random.default_rng(0), 8, 3.0)
    faint = (220 * (other_stain / other_stain[0, 0]) ** 0.04).astype(np.uint8)
    result = register(kidney[0], warped(faint, truth, canvas), 2.0)
    assert errors_px(result, truth, PROBES).mean() < 1


@pytest.mark.parametrize("seed", [2, 3])
def test_another_block_of_much_the_same_outline_fails(register, kidney, seed):
    stranger = draw_kidney((2400, 2000), "PAS", np.random.default_rng(seed))[0]
    assert register(kidney[0], stranger, 2.0).quality.status == "failed"


def test_two_cores_of_exactly_the_same_outline_fail(register):
    first, second = (drawn_he(1800, 2.0, np.random.default_rng(seed)) for seed in (0, 1))
    for rgb in (first, second):
        rgb[np.hypot(*(np.indices(rgb.shape[:2]) - 450)) > 340] = 245
    assert register(first, second, 2.0).quality.status == "failed"


def test_a_needle_biopsy_is_not_too_thin_to_judge(register):
    sections = [draw_kidney((12_000, 900), stain, np.random.default_rng(4))[0][::4, ::4] for stain in ("PAS", "silver")]
    truth, canvas = known_warp((1500, 112), np.random.default_rng(0), 4, 0.8)
    result = register(sections[0], warped(sections[1], truth, canvas), 8.0)
    assert result.quality.status == "ok"
    assert errors_px(result, truth, np.linspace((200, 56), (1300, 56), 30)).mean() < 1.5


def test_glass_is_refused(register, kidney):
    with pytest.raises(InputError, match="no tissue"):
        register(kidney[0], np.full((500, 500, 3), 235, np.uint8), 2.0)


def test_guides_choose_between_two_copies_of_a_section(register, kidney, other_stain):
    guides = np.array([(300.0, 300), (900, 400), (500, 800)])
    for offset in (0, 1200):
        clicked = guides + np.array([(offset + 6, 0), (offset, -7), (offset - 5, 4)])
        result = register(kidney[0], np.hstack([other_stain] * 2), 2.0, guides_l0=(guides, clicked))
        assert result.quality.status == "ok"
        assert errors_px(result, Transform(scaling(1, (offset, 0))), PROBES).mean() < 1


@pytest.mark.parametrize(
    ("moving", "cause"),
    [([(1, 1), (2, 2), (3, 3)], "not in a line"), ([(1, 1)], "3 and 1"), ([(9, 1), (1, 1), (1, 9)], "same order")],
)
def test_guides_that_settle_nothing_are_refused(register, kidney, moving, cause):
    with pytest.raises(InputError, match=cause):
        register(kidney[0], kidney[0], 2.0, guides_l0=(np.array([(1.0, 1), (9, 1), (1, 9)]), np.array(moving, float)))


def restain_error_um(register, he_rgb, mpp):
    rng = np.random.default_rng(0)
    ihc_rgb, is_kept = restained(he_rgb, mpp, rng)
    truth, canvas = known_warp(he_rgb.shape[1::-1], rng, 0.006 * len(he_rgb), 1.0, 1.03, bend_count=7)
    result = register(he_rgb, warped(ihc_rgb, truth, canvas, (245,) * 3), mpp)
    assert result.quality.method == "nuclei"
    error_um = errors_px(result, truth, np.argwhere(is_kept & (he_rgb[..., 1] < 190))[::97, ::-1] + 0.5).mean() * mpp
    print(f"mean error {error_um:.3f} µm")
    return error_um


def test_a_restained_phantom_is_aligned_by_its_nuclei(register):
    assert restain_error_um(register, drawn_he(1500, 0.5, np.random.default_rng(0)), 0.5) <= 0.34


def test_real_he_recoloured_is_aligned_by_its_nuclei(register):
    with Slide(real_data("formats/slides/aperio_jpeg_CMU-1-Small-Region.svs")) as slide:
        assert restain_error_um(register, slide.overview(slide.mpp), slide.mpp) <= 0.34


@pytest.mark.parametrize("name", ["merkel_a", "merkel_b", "sample_c"])
def test_a_known_warp_of_a_real_restain_is_recovered(register, name):
    he, ihc = (np.asarray(Image.open(real_data(f"restain/{name}_{stain}.png"))) for stain in ("he", "ihc"))
    unwarped, xy = register(he, ihc, 0.25).transform, grid_nodes((len(he) // 10 - 5,) * 2, np.full(2, 30), 10)
    errors_um = []
    for seed in range(3):
        warp, canvas = known_warp(he.shape[1::-1], np.random.default_rng(seed), 6, 0.4 + seed)
        recovered = warp.to_fixed(register(he, warped(ihc, warp, canvas), 0.25).transform.to_moving(xy))
        errors_um.append(np.linalg.norm(recovered - unwarped.to_moving(xy), axis=2).mean() * 0.25)
    print(f"mean errors {np.round(errors_um, 3)} µm")
    assert max(errors_um) <= 0.5


def test_real_neighbouring_sections():
    folder = real_data("registration/rat-kidney")
    with Slide(folder / "HE.jpg", 10) as fixed, Slide(folder / "PanCK.jpg", 10) as moving:
        transform = register_pair(fixed, moving).transform
    scores = landmark_scores(
        transform, read_points(folder / "HE.csv"), read_points(folder / "PanCK.csv"), fixed.size_l0, 10
    )
    assert (scores["landmarks"], scores["median_rtre"] < 0.0025) == (69, True)


def test_only_round_blobs_of_a_nucleus_size_are_nuclei():
    image = np.zeros((200, 300), np.float32)
    cv2.circle(image, (50, 60), 7, 1, -1)
    cv2.ellipse(image, (200, 60), (40, 3), 30, 0, 360, 1, -1)
    cv2.circle(image, (100, 150), 1, 0.3, -1)
    assert find_nuclei(image, 0.5) == pytest.approx(np.array([[50.5, 60.5]]), abs=0.05)


def test_nuclei_pair_up_with_their_own_and_not_with_strangers():
    rng = np.random.default_rng(0)
    fixed, strangers = rng.uniform(0, 128, (2, 100, 2))
    pairs = pair_nuclei(fixed, np.concatenate([fixed[:60] + np.array([11, -6]), strangers[:30]]), 20)
    assert np.isclose(pairs[:, 1] - pairs[:, 0], (11, -6)).all(axis=1).sum() == 60
    assert len(pair_nuclei(fixed, strangers, 20)) == 0


def test_landmark_scores_are_anhirs():
    fixed, moving = np.zeros((4, 2)), np.array([(10.0, 0), (13, 4), (0, 0)])
    scores = landmark_scores(Transform(scaling(1, (10, 0))), fixed, moving, (600, 800), 2.0)
    assert scores["landmarks"] == 3
    assert (scores["median_tre_um"], scores["max_rtre"], scores["initial_median_rtre"]) == (10, 0.01, 0.01)
    assert scores["robustness"] == pytest.approx(2 / 3, abs=1e-4)
