import numpy as np
import openslide
import pytest
import tifffile
from conftest import real_data
from PIL import Image

from lib.errors import InputError
from lib.phantoms.drawing import write_pyramid
from lib.slides import Slide


def with_square():
    rgb = np.full((1501, 2003, 3), 255, np.uint8)
    rgb[600:800, 900:1100] = (200, 0, 0)
    return rgb


@pytest.mark.parametrize("name", ["pyramid.tiff", "plain.tif", "plain.png", "plain.jpg"])
@pytest.mark.parametrize("mpp", [0.4, 0.5, 0.77, 1.0, 2.03, 5.0, 16.0])
def test_a_feature_keeps_its_place_and_size_at_every_scale(tmp_path, name, mpp):
    path = tmp_path / name
    write_pyramid(path, with_square(), 0.5) if "pyramid" in name else Image.fromarray(with_square()).save(path)
    with Slide(path, 0.5, finest_mpp=mpp) as slide:
        rgb = slide.read((703.3, 411.7), (int(300 / mpp), int(280 / mpp)), mpp)
    ink = 1 - rgb[..., 1] / 255
    centre_px = np.array([np.average(axis, weights=ink) for axis in np.indices(ink.shape)[::-1]]) + 0.5
    assert centre_px * mpp / 0.5 + (703.3, 411.7) == pytest.approx((1000, 700), abs=0.5 + mpp / 2)
    assert ink.sum() * mpp**2 == pytest.approx(100**2, rel=0.04)


def test_level_0_is_read_exactly_and_is_white_outside(tmp_path):
    rgb = np.random.default_rng(0).integers(0, 200, (300, 2500, 3), np.uint8)
    write_pyramid(tmp_path / "a.tif", rgb, 0.5)
    with Slide(tmp_path / "a.tif") as slide:
        assert (slide.mpp, slide.size_l0) == (pytest.approx(0.5), (2500, 300))
        read = slide.read((-10, -20), (2600, 400), 0.5)
    assert np.array_equal(read, np.pad(rgb, ((20, 80), (10, 90), (0, 0)), constant_values=255))


def test_a_level_that_is_nearly_fine_enough_is_used(tmp_path, monkeypatch):
    write_pyramid(tmp_path / "a.tif", with_square(), 0.5)
    levels, read_region = [], openslide.OpenSlide.read_region
    monkeypatch.setattr(openslide.OpenSlide, "read_region", lambda *a: levels.append(a[2]) or read_region(*a))
    with Slide(tmp_path / "a.tif") as slide:
        slide.overview(1.99)
    assert set(levels) == {2}


def test_transparent_pixels_are_white(tmp_path):
    Image.fromarray(np.zeros((20, 20, 4), np.uint8)).save(tmp_path / "a.png")
    with Slide(tmp_path / "a.png", 1.0) as slide:
        assert slide.overview(1.0).min() == 255


@pytest.mark.parametrize("mode", ["L", "P", "CMYK"])
def test_other_colour_modes_become_rgb(tmp_path, mode):
    Image.new("RGB", (20, 20), (102, 102, 102)).convert(mode).save(tmp_path / "a.tif")
    with Slide(tmp_path / "a.tif", 1.0) as slide:
        assert slide.overview(1.0)[5, 5].tolist() == [102] * 3


def test_a_plain_tiff_gives_its_scale(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", with_square(), resolution=(4e4, 4e4), resolutionunit="centimeter")
    with Slide(tmp_path / "a.tif") as slide:
        assert slide.mpp == pytest.approx(0.25)


@pytest.mark.parametrize("name", ["print.jpg", "print.png", "print.tif", "tiled.tif"])
def test_a_print_size_is_no_scale(tmp_path, name):
    if name == "tiled.tif":
        write_pyramid(tmp_path / name, with_square(), 25_400 / 72)
    else:
        Image.fromarray(with_square()).save(tmp_path / name, dpi=(300, 300))
    with pytest.raises(InputError, match=f"{name}.*--mpp"):
        Slide(tmp_path / name)
    with Slide(tmp_path / name, 2.0) as slide:
        assert slide.mpp == 2.0


def test_a_scale_in_nanometres_is_refused(tmp_path):
    Image.new("RGB", (9, 9)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="250 µm per pixel is not plausible"):
        Slide(tmp_path / "a.png", 250)


@pytest.mark.parametrize("kept_share", [0, 0.5])
def test_a_file_cut_short_is_an_error_not_a_grey_image(tmp_path, kidney, kept_share):
    path = tmp_path / "a.jpg"
    Image.fromarray(kidney[0]).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_share)])
    with pytest.raises(InputError, match=r"a\.jpg: cannot be read"), Slide(path, 2.0) as slide:
        slide.overview(8.0)


def test_pixels_count_from_the_scanned_area():
    path = real_data("formats/slides/made/mirax_bounds.mrxs")
    expected = np.asarray(openslide.OpenSlide(path).read_region((2048 + 900, 4096 + 900), 0, (64, 64)))[..., :3]
    with Slide(path) as slide:
        assert slide.size_l0 == (2048, 2048)
        assert np.array_equal(slide.read((900, 900), (64, 64), slide.mpp), expected)
        assert slide.read((1800, 100), (8, 8), slide.mpp).min() > 200
