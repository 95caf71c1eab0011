"""The liver study through the six scripts, on phantoms."""

import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile
from benchmarks.phantom_zonation import phantom_errors, profile
from conftest import brief_study, real_data, step

from lib.annotations.geojson import read_geojson
from lib.phantoms.drawing import PHANTOM_MPP
from lib.phantoms.liver import write_livers
from lib.sheet import write_sheet


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    """The slide with the neighbours is the one that the model never sees."""
    folder = tmp_path_factory.mktemp("slides")
    entries = write_livers(folder, 3, (3800, 3000))
    entries[0].split, entries[3].split, entries[4].split = "test", "train", "val"
    write_sheet(folder / "sheet.csv", entries)
    return folder


@pytest.fixture(scope="module")
def finished(tmp_path_factory, slides):
    folder = tmp_path_factory.mktemp("liver")
    study = brief_study(folder, "liver", training={"max_steps": 500, "batch_size": 8, "learning_rate": 0.002})
    step(1, folder / "run", "--study", study, "--slides", slides / "sheet.csv")
    for number in range(2, 6):
        step(number, folder / "run")
    # So brief a training misses veins. What zoning makes of the model's boxes is in benchmarks/phantom_zonation.py.
    step(6, folder / "run", "--use", "annotations")
    return folder / "run"


def test_the_cascade_learns_both_classes(finished):
    metrics = pd.read_csv(finished / "evaluation" / "metrics.csv").set_index(["split", "slide", "class"])
    assert metrics.loc[("test", "all", "mean"), "lenient_f1"] >= metrics.loc[("test", "all", "mean"), "f1"]
    assert metrics.loc[("test", "all", "PF"), "average_precision"] > 0.8
    assert metrics.loc[("test", "all", "CV"), "average_precision"] > 0.2
    assert not (finished / "detections" / "liver_1_GS.geojson").exists()


def test_the_controls_are_flat_and_pericentral_and_the_gradient_and_areas_are_recovered(finished, slides):
    assert max(phantom_errors(finished, slides).values()) < 0.05
    gs = profile(finished, "liver_1_GS", "DAB")
    assert gs[0] > 15 * gs[3:].max()


def test_a_lobulus_has_one_number_in_every_stain(finished):
    vessels = pd.read_csv(finished / "applications" / "vessels.csv").dropna(subset="lobulus")
    areas = vessels.pivot(index="lobulus", columns="slide", values="lobulus_area_um2")[["liver_1_HE", "liver_1_GS"]]
    assert areas.corr().iloc[0, 1] > 0.9


def test_images_polygons_and_tables_agree(finished):
    folder = finished / "applications" / "zones" / "liver_1_HE"
    table = pd.read_csv(finished / "applications" / "zonation.csv")
    assert list(table.columns[:6]) == ["slide", "signal", "lobulus", "zone", "mean", "area_um2"]
    areas_um2 = table.query("slide == 'liver_1_HE' and signal == 'H'").groupby("zone")["area_um2"].sum().tolist()
    assert np.bincount(tifffile.imread(folder / "zones.ome.tif").ravel())[1:] * 64 == pytest.approx(areas_um2, rel=0.04)
    polygon_areas = [each.shape_l0.area * PHANTOM_MPP**2 for each in read_geojson(folder / "zones.geojson")]
    assert polygon_areas == pytest.approx(areas_um2, rel=0.04)
    assert len(read_geojson(folder / "lobuli.geojson")) == tifffile.imread(folder / "lobuli.ome.tif").max()
    sizes = pd.read_csv(finished / "applications" / "size_comparison.csv")
    counts = sizes.query("slide == 'liver_1_HE' and quantity == 'pf_count'").iloc[0]
    assert counts["annotations"] == sum(
        each.name == "PF" for each in read_geojson(finished / "annotations/liver_1_HE.geojson")
    )
    assert counts["detections"] == (pd.read_csv(finished / "detections/liver_1_HE.csv")["class"] == "PF").sum()


def test_a_users_own_points_need_no_model(tmp_path, slides):
    vessels = [each for each in read_geojson(slides / "liver_1_HE.geojson") if each.name != "lobulus"]
    names = {"PF": "Portal field", "CV": "cv"}
    lines = [f"{each.shape_l0.centroid.x:.1f};{each.shape_l0.centroid.y:.1f};{names[each.name]}" for each in vessels]
    (tmp_path / "points.csv").write_text("\n".join(["X;Y;Class", *lines]).replace(".", ","))
    (tmp_path / "s.csv").write_text(f"slide,annotations,signal\n{slides}/liver_1_HE.tif,points.csv,e\n")
    step(1, tmp_path / "run", "--study", "liver", "--slides", tmp_path / "s.csv")
    output = step(6, tmp_path / "run", "--use", "annotations").stdout
    assert f"{sum(each.name == 'CV' for each in vessels)} lobuli" in output
    assert set(pd.read_csv(tmp_path / "run" / "applications" / "zonation.csv")["signal"]) == {"E"}
    assert "no box or outline" in step(3, tmp_path / "run", fails=True).stderr


def test_a_slide_without_veins_is_reported_and_an_unregistered_one_fails_alone(tmp_path, finished):
    run = shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoint.npz", "liver_1_GS"))
    (run / "detections" / "liver_2_HE.geojson").write_text("[]")
    result = step(6, run, "--signal", "green", fails=True)
    assert "liver_2_HE: 0 lobuli, 0 of them cut; green; not zoned for want of a PF or CV" in result.stdout
    assert "liver_1_GS is not registered" in result.stderr
    assert "Pieces that were not zoned" in (run / "report" / "index.html").read_text("utf-8")


def test_real_glutamine_synthetase_peaks_at_the_central_vein(tmp_path):
    step(1, tmp_path, "--study", "liver", "--slides", real_data("liver_unlabelled") / "mouse_fluorescence", "--mpp", 1)
    step(6, tmp_path, "--use", "annotations")
    assert profile(tmp_path, "example", "green").argmax() == 0
