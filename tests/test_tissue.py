import numpy as np
import pytest

from lib.tissue import TISSUE_MPP, area_mm2, glass_colour, stain_centre, tissue_mask


def textured(colour, shape, spread):
    return np.clip(np.random.default_rng(0).normal(colour, spread, (*shape, 3)), 0, 255).astype(np.uint8)


@pytest.mark.parametrize("glass", [(250, 250, 250), (212, 203, 209)])
def test_a_section_is_measured_on_any_glass(glass):
    rgb = textured(glass, (400, 400), 1)
    rgb[100:225, 100:350] = textured((160, 90, 170), (125, 250), 15)
    assert area_mm2(tissue_mask(rgb, TISSUE_MPP), TISSUE_MPP) == pytest.approx(2 * 4, rel=0.02)
    assert glass_colour(rgb) == pytest.approx(glass, abs=1)


def test_blank_glass_and_scanner_fill_are_no_tissue():
    rgb = textured((215, 210, 212), (400, 400), 1)
    rgb[:, 150:], rgb[20:90, 20:90] = 255, 0
    assert not tissue_mask(rgb, TISSUE_MPP).any()


def test_the_centre_of_the_stain_moves_with_the_tissue_alone():
    rgb = textured((215, 210, 212), (100, 200), 1)
    rgb[20:40, 50:90], rgb[60:, 150:], rgb[:10] = (160, 90, 170), 0, 255
    assert stain_centre(rgb) == pytest.approx((70, 30))


def test_an_image_with_no_glass_is_all_tissue():
    assert tissue_mask(textured((200, 140, 190), (32, 32), 20), TISSUE_MPP).all()


def test_pale_tissue_survives_beside_a_dark_spot():
    rgb = textured((245, 245, 245), (300, 300), 1)
    rgb[50:250, 50:250] = textured((218, 215, 232), (200, 200), 5)
    rgb[100:160, 100:160] = textured((70, 40, 20), (60, 60), 10)
    assert tissue_mask(rgb, TISSUE_MPP)[55:245, 55:245].all()


def test_lumina_are_filled_but_large_holes_stay_and_dust_goes():
    rgb = textured((240, 240, 240), (300, 300), 1)
    rgb[50:250, 50:250] = textured((160, 90, 170), (200, 200), 15)
    rgb[80:90, 80:90] = rgb[150:200, 150:200] = 240
    rgb[10:15, 10:15] = (90, 60, 90)
    assert tissue_mask(rgb, TISSUE_MPP)[[85, 175, 12], [85, 175, 12]].tolist() == [True, False, False]


def test_grey_tissue_that_is_nearly_smooth_is_not_the_glass():
    rgb = np.full((300, 300, 3), 255, np.uint8)
    rgb[20:280, 20:280] = textured((227, 227, 227), (260, 260), 2.3)[..., :1]
    assert glass_colour(rgb).tolist() == [255] * 3
    assert tissue_mask(rgb, TISSUE_MPP)[25:275, 25:275].mean() > 0.99
