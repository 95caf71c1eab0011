"""Unusual slides and names, through the scripts."""

import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from conftest import ROOT, real_data, step
from PIL import Image
from slide_files import write_czi, write_mirax, write_ome

from lib.annotations.geojson import read_geojson
from lib.annotations.shapes import Annotation, Labels
from lib.crops import CropSource
from lib.discovery import find_slides
from lib.phantoms.drawing import write_pyramid
from lib.slides import Slide

SHIPPED = ("--model", "glomeruli")


def boxes(run, name):
    return np.array([each.shape_l0.bounds for each in read_geojson(run / "detections" / f"{name}.geojson")])


def centres(run, name):
    table = pd.read_csv(run / "detections" / f"{name}.csv")
    assert table.iloc[:, 4:].to_numpy() == pytest.approx(boxes(run, name), abs=0.02)
    return table.sort_values("x_px")[["x_px", "y_px"]].to_numpy()


def test_one_section_gives_the_same_objects_in_every_format_and_at_every_scale(tmp_path, kidney):
    rgb, folder = kidney[0], tmp_path / "slides"
    write_pyramid(folder / "usual.tif", rgb, 2.0)
    write_ome(folder / "fine.ome.tif", cv2.resize(rgb, None, fx=2, fy=2), 1.0)
    write_czi(folder / "zeiss.czi", rgb, 2.0)
    tifffile.imwrite(folder / "tall.tif", cv2.resize(rgb, None, fx=1, fy=2), resolution=(5e3, 1e4), resolutionunit=3)
    step(4, tmp_path / "run", *SHIPPED, "--slides", folder)
    expected = centres(tmp_path / "run", "usual")
    assert len(expected) >= 3
    for name, scale in (("fine", 2), ("zeiss", 1), ("tall", (1, 2))):
        assert centres(tmp_path / "run", name) / scale == pytest.approx(expected, abs=6)

    # Its own detections, taken as labels, are measured alike.
    labels = (tmp_path / "run" / "detections" / "tall.geojson").rename(folder / "tall.geojson")
    step(1, tmp_path / "again", "--study", "glomeruli", "--slides", folder / "tall.tif")
    step(6, tmp_path / "again", "--use", "annotations")
    objects = pd.read_csv(tmp_path / "again" / "applications" / "objects.csv").sort_values("x_px")
    assert objects[["x_px", "y_px"]].to_numpy() / (1, 2) == pytest.approx(expected, abs=6)
    assert (objects["height_um"] / objects["width_um"]).between(0.7, 1.4).all()
    assert read_geojson(tmp_path / "again" / "annotations" / "tall.geojson") == read_geojson(labels)


def test_results_on_a_mirax_slide_come_back_unchanged_from_qupath_and_from_asap(tmp_path, kidney):
    write_mirax(tmp_path / "a.mrxs", kidney[0], 2.0, first_tile=(9, 14))
    step(4, tmp_path / "run", *SHIPPED, "--slides", tmp_path / "a.mrxs", "--asap")
    found = boxes(tmp_path / "run", "a")
    assert (
        f'X="{found[0, 0] + 9 * 256:.2f}" Y="{found[0, 1] + 14 * 256:.2f}"'
        in (tmp_path / "run/detections/a.xml").read_text()
    )
    for suffix, corner, fails in (("geojson", "", False), ("xml", "", False), ("xml", "scan", True)):
        (tmp_path / "s.csv").write_text(f"slide,annotations,label_corner\na.mrxs,run/detections/a.{suffix},{corner}\n")
        result = step(
            1,
            again := tmp_path / f"{suffix}{corner}",
            "--study",
            "glomeruli",
            "--slides",
            tmp_path / "s.csv",
            fails=fails,
        )
        if fails:
            assert "miss the tissue" in result.stderr
        else:
            assert np.array(
                [each.shape_l0.bounds for each in read_geojson(again / "annotations/a.geojson")]
            ) == pytest.approx(found)


def test_a_users_tissue_mask_bounds_the_search_and_a_change_of_it_is_noticed(tmp_path, kidney):
    write_pyramid(tmp_path / "a.tif", kidney[0], 2.0)
    (tmp_path / "s.csv").write_text("slide,tissue_mask\na.tif,tissue.png\n")
    counts = []
    for width in (120, 55):
        Image.fromarray(np.pad(np.full((98, width), 255, np.uint8), ((1, 1), (0, 120 - width)))).save(
            tmp_path / "tissue.png"
        )
        step(4, tmp_path / "run", *SHIPPED, "--slides", tmp_path / "s.csv")
        counts.append(len(found := centres(tmp_path / "run", "a")))
    assert 0 < counts[1] < counts[0]
    assert found[:, 0].max() < 590


def test_names_stay_text_in_spreadsheets_and_in_the_report(tmp_path, kidney):
    write_pyramid(tmp_path / "=1+1.tif", kidney[0], 2.0)
    (tmp_path / "s.csv").write_text("slide,case,stain,@note\n=1+1.tif,-x,<b>PAS,-2.5\n")
    step(4, tmp_path / "run", *SHIPPED, "--slides", tmp_path / "s.csv")
    assert "=1+1: " in step(6, tmp_path / "run").stdout
    assert pd.read_csv(tmp_path / "run/applications/counts.csv").iloc[0, :2].tolist() == ["'=1+1", "'-x"]
    sheet = pd.read_csv(tmp_path / "run/slides.csv")
    assert sheet.loc[0, ["name", "case", "'@note"]].tolist() == ["'=1+1", "'-x", -2.5]


def peak_mb(number, *args):
    (script,) = ROOT.glob(f"0{number}_*.py")
    # Started from a small process, since a child's peak begins at its parent's size.
    starter = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1)[2])"
    command = [sys.executable, "-c", starter, sys.executable, script, *args]
    return int(subprocess.run(command, check=True, capture_output=True).stdout.split()[-1]) / 1000


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory has other units elsewhere")
def test_a_huge_canvas_with_little_tissue_takes_little_memory(tmp_path, kidney):
    tissue = cv2.resize(kidney[0], (512, 512))
    with tifffile.TiffWriter(tmp_path / "a.ome.tif", bigtiff=True) as tiff:
        for level, side in enumerate((102_400, 12_800, 1_600)):
            tiles = (tissue if index == 0 else None for index in range((-(-side // 512)) ** 2))
            options = (
                {"subfiletype": 1}
                if level
                else {"subifds": 2, "metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}}
            )
            tiff.write(tiles, shape=(side, side, 3), dtype=np.uint8, tile=(512, 512), compression="zlib", **options)
    assert peak_mb(4, tmp_path / "run", *SHIPPED, "--slides", tmp_path / "a.ome.tif") < 1000


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_training_slides_hold_no_open_files(tmp_path):
    write_pyramid(tmp_path / "a.tif", np.full((64, 64, 3), (200, 99, 200), np.uint8), 2.0)
    labels, before, sources = (
        Labels.of([Annotation("a", shapely.box(9, 9, 30, 30))], ["a"]),
        [*Path("/proc/self/fd").iterdir()],
        [],
    )
    for _ in range(500):
        with Slide(tmp_path / "a.tif") as slide:
            sources.append(CropSource(slide, labels, 2.0, tmp_path))
        assert sources[-1].warp(np.eye(2, 3), 16)[8, 8].tolist() == [200, 99, 200]
    assert len([*Path("/proc/self/fd").iterdir()]) <= len(before)


def test_the_files_of_one_dicom_slide_count_once(tmp_path, monkeypatch):
    series = {"a0.dcm": "1.2", "a1.dcm": "1.2", "b0.dcm": "1.3", "broken.dcm": None}
    for name in series:
        (tmp_path / name).touch()
    monkeypatch.setattr("lib.discovery.dicom_series", lambda path: series[path.name])
    assert [entry.slide.name for entry in find_slides([tmp_path], None, True)] == ["a0.dcm", "b0.dcm", "broken.dcm"]


def test_a_folder_pairs_the_label_files_of_all_viewers(tmp_path):
    for name in ("a.svs", "a.xml", "b.ndpi", "b.ndpi.ndpa", "c.czi", "c.annotations"):
        (tmp_path / name).touch()
    for paths in ([tmp_path], [tmp_path / name for name in ("a.svs", "b.ndpi", "c.czi")]):
        assert [entry.annotations.name for entry in find_slides(paths, None, True)] == [
            "a.xml",
            "b.ndpi.ndpa",
            "c.annotations",
        ]


def test_every_real_slide_file_opens_or_gets_one_clear_line(tmp_path):
    result = step(4, tmp_path, *SHIPPED, "--slides", real_data("formats/slides"), fails=True)
    *errors, summary = result.stderr.splitlines()
    causes = {"bad_tile": "cannot be read", "no_mpp": "--mpp", "small_dicom": "cannot be read", "72dpi": "--mpp"}
    assert summary.startswith("4 of 15 slides failed")
    assert all(any(name in line and cause in line for line in errors) for name, cause in causes.items())
    assert len(errors) == 4
    scales = pd.read_csv(tmp_path / "slides.csv").set_index("name")["mpp"]
    assert scales[["ome_subifd_pyramid", "ome_cells", "zeiss_rgb_8bit"]].tolist() == pytest.approx(
        [0.499, 0.25, 1.0833], abs=1e-4
    )


def test_a_scanners_notes_beside_a_slide_are_no_labels(tmp_path, capsys):
    files = {"a.xml": "<Metadata><Objective>20</Objective></Metadata>", "b.json": '[{"x": 1, "y": 2, "radius": 3}]'}
    for name, text in (files | {"a.svs": "", "b.svs": ""}).items():
        (tmp_path / name).write_text(text)
    assert [entry.annotations for entry in find_slides([tmp_path], None, True)] == [None, None]
    assert capsys.readouterr().out.count("holds no labels") == 2
