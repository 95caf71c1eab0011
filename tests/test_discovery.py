import pytest
from PIL import Image

from lib.discovery import find_slides
from lib.errors import InputError


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_a_folder_is_paired_by_name(tmp_path):
    touch(tmp_path, "a.SVS", "a.geojson", "._a.SVS", "b.ndpi", "b_mask.png", "images/c.tif", "masks/c.tif", "notes.txt")
    touch(tmp_path, "d.jpg", "e.png", "x/f.svs", "x/f.svs.geojson", "y/f.svs")
    touch(tmp_path, "run/study.toml", "run/slides.csv", "run/tissue/a.jpg")
    Image.new("L", (4, 4)).save(tmp_path / "d.png")
    pairs = {entry.slide: entry.annotations for entry in find_slides([tmp_path], None, pair_labels=True)}
    expected = {"a.SVS": "a.geojson", "b.ndpi": "b_mask.png", "images/c.tif": "masks/c.tif", "d.jpg": "d.png"}
    expected |= {"e.png": None, "x/f.svs": "x/f.svs.geojson", "y/f.svs": None}
    assert pairs == {tmp_path / slide: label and tmp_path / label for slide, label in expected.items()}


def test_files_named_one_by_one_are_paired_too_and_strays_are_listed(tmp_path, capsys):
    touch(tmp_path, "a.jpg", "a_mask.png", "b.ome.tif", "b.geojson", "c_mask.png")
    named = [tmp_path / name for name in ("a.jpg", "a_mask.png", "b.ome.tif", "c_mask.png")]
    assert [entry.annotations.name for entry in find_slides(named, None, True)] == ["a_mask.png", "b.geojson"]
    assert "c_mask.png is left out" in capsys.readouterr().out


def test_a_label_file_with_two_slides_is_not_guessed_at(tmp_path):
    touch(tmp_path, "a.svs", "a.ndpi", "a.geojson")
    with pytest.raises(InputError, match="more than one slide"):
        find_slides([tmp_path], None, pair_labels=True)
    assert len(find_slides([tmp_path], None, pair_labels=False)) == 2


def test_a_sheets_scale_comes_before_the_option(tmp_path):
    touch(tmp_path, "a.png", "b.png")
    (tmp_path / "s.csv").write_text("slide,mpp\na.png,2\nb.png,\n")
    entries = find_slides([tmp_path / "s.csv"], 0.5, pair_labels=True)
    assert [(entry.mpp, entry.mpp_source) for entry in entries] == [(2, "sheet"), (0.5, "option --mpp 0.5")]


@pytest.mark.parametrize(
    ("name", "cause"), [("gone", "no such file"), (".", "holds no slides"), ("s.csv", "not there")]
)
def test_naming_nothing_is_an_error(tmp_path, name, cause):
    (tmp_path / "s.csv").write_text("slide\ngone.svs\n")
    with pytest.raises(InputError, match=cause):
        find_slides([tmp_path / name], None, pair_labels=True)
