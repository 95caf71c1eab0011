from contextlib import closing

import numpy as np
import openslide
import pytest
import tifffile
from conftest import real_data
from PIL import Image
from slide_files import write_czi, write_mirax, write_ome

from lib.errors import InputError
from lib.phantoms.drawing import write_pyramid
from lib.slides import Slide
from lib.slides.jpeg_tiles import JpegTiles


def with_square():
    rgb = np.full((1501, 2003, 3), 255, np.uint8)
    rgb[600:800, 900:1100] = (200, 0, 0)
    return rgb


@pytest.mark.parametrize("name", ["pyramid.tiff", "plain.tif", "plain.png", "plain.jpg", "a.ome.tif", "a.czi"])
@pytest.mark.parametrize("mpp", [0.4, 0.5, 0.77, 1.0, 2.03, 5.0, 16.0])
def test_a_feature_keeps_its_place_and_size_at_every_scale(tmp_path, name, mpp):
    path = tmp_path / name
    writers = {"pyramid.tiff": write_pyramid, "a.ome.tif": write_ome, "a.czi": write_czi}
    writers[name](path, with_square(), 0.5) if name in writers else Image.fromarray(with_square()).save(path)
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


def test_pixels_count_from_the_scanned_area_and_what_was_not_scanned_is_white(tmp_path):
    rgb = np.full((512, 768, 3), (200, 100, 50), np.uint8)
    rgb[300:, 400:] = (0, 0, 200)
    write_mirax(tmp_path / "a.mrxs", rgb, 0.5, first_tile=(4, 2), without_tile=(2, 0))
    with Slide(tmp_path / "a.mrxs") as slide:
        assert (slide.size_l0, slide.canvas_origin) == ((768, 512), [1024, 512])
        rgb[:256, 512:] = 255
        assert np.abs(slide.overview(0.5) - rgb.astype(int)).mean() < 1


@pytest.mark.parametrize(("unit", "size"), [("µm", 0.5), ("nm", 500), ("mm", 0.0005)])
def test_an_ome_tiff_gives_its_scale_and_its_pyramid(tmp_path, unit, size):
    write_ome(tmp_path / "a.ome.tif", with_square(), size, unit, coarse_level_colour=77)
    with Slide(tmp_path / "a.ome.tif") as slide:
        assert slide.mpp == pytest.approx(0.5)
        assert np.array_equal(slide.overview(slide.mpp), with_square())
        assert slide.overview(2.0)[5, 5].tolist() == [77] * 3


@pytest.mark.parametrize("top", [255, 4095, 65535])
@pytest.mark.parametrize(
    "kind", ["grey.png", "grey.tif", "rgb.tif", "planes.ome.tif", "stack.ome.tif", "rgb.czi", "grey.czi"]
)
def test_more_than_8_bits_give_the_same_picture(tmp_path, kind, top):
    rgb = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    rgb = np.repeat(rgb[..., :1], 3, axis=2) if "grey" in kind else rgb
    deep, path = np.round(rgb * (top / 255)).astype(np.uint16), tmp_path / kind
    if kind.endswith("czi"):
        write_czi(path, deep[..., :1] if "grey" in kind else deep, 1.0)
    elif kind == "grey.png":
        Image.fromarray(deep[..., 0]).save(path)
    elif "ome" in kind:
        planes = np.moveaxis(deep, 2, 0)
        planes, axes = (planes, "CYX") if "planes" in kind else (np.stack([planes, 0 * planes]), "ZCYX")
        tifffile.imwrite(path, planes, photometric="minisblack", metadata={"axes": axes})
    else:
        tifffile.imwrite(path, deep[..., 0] if "grey" in kind else deep)
    with Slide(path, 1.0) as slide:
        assert np.array_equal(slide.overview(1.0), rgb)


def test_a_czi_and_an_imagej_tiff_give_their_scale_and_colours(tmp_path):
    write_czi(tmp_path / "a.czi", with_square(), 0.22)
    tifffile.imwrite(
        tmp_path / "a.tif", with_square(), imagej=True, resolution=(1 / 0.22,) * 2, metadata={"unit": "micron"}
    )
    for name in ("a.czi", "a.tif"):
        with Slide(tmp_path / name) as slide:
            assert slide.mpp == pytest.approx(0.22)
            assert np.array_equal(slide.overview(slide.mpp), with_square())


def test_pixels_that_are_not_square_are_read_as_square_ones(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", with_square()[::2], resolution=(2e4, 1e4), resolutionunit="centimeter")
    with Slide(tmp_path / "a.tif") as slide:
        assert (slide.size_l0, slide.aspect) == ((2003, 1502), 2)
        rows, columns = np.nonzero(slide.overview(1.0)[..., 1] < 128)
    assert [rows.min(), rows.max(), columns.min(), columns.max()] == [300, 399, 450, 549]


def test_a_slide_larger_than_any_glass_is_refused_at_once(tmp_path):
    Image.new("RGB", (4000, 9)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="200 mm long at 50 µm/px; the limit is 160 mm"):
        Slide(tmp_path / "a.png", 50)


def test_a_bad_tile_is_located(tmp_path):
    write_pyramid(path := tmp_path / "a.tif", np.random.default_rng(0).integers(0, 256, (300, 2600, 3), np.uint8), 1.0)
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[9])
        file.write(bytes(99))
    with pytest.raises(InputError, match="from x 2048, y 0 on"), Slide(path) as slide:
        slide.overview(1.0)


@pytest.mark.parametrize("colours", ["ycbcr", "rgb"])
def test_jpeg_tiles_read_directly_are_openslides(tmp_path, kidney, colours):
    path, arguments = tmp_path / "a.tif", {"outcolorspace": colours}
    tifffile.imwrite(path, kidney[0], tile=(240, 240), compression="jpeg", compressionargs=arguments, metadata=None)
    assert_tiles_are_openslides(path, (230, 100, 1200, 1000))


def test_a_real_svs_read_directly_is_openslides():
    assert_tiles_are_openslides(real_data("formats/slides/aperio_jpeg_CMU-1-Small-Region.svs"), (700, 900, 2220, 2967))


def assert_tiles_are_openslides(path, box):
    with openslide.OpenSlide(path) as slide, closing(JpegTiles(path)) as tiles:
        expected = np.asarray(slide.read_region(box[:2], 0, (box[2] - box[0], box[3] - box[1])))[..., :3]
        assert np.abs(tiles.read(slide.dimensions, box).astype(int) - expected).max() <= 1
