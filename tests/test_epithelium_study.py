"""The epithelium study through the six scripts, on phantoms: from unregistered pairs and no outlines to a model."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from conftest import brief_study, real_data, step

from lib.annotations.geojson import read_geojson, write_geojson
from lib.annotations.shapes import Annotation, Labels, union_of
from lib.labelling import labels_of
from lib.phantoms.drawing import write_pyramid
from lib.phantoms.tma import TMA_MPP, draw_core, write_tmas
from lib.run import Run
from lib.sheet import write_sheet


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    write_sheet(folder / "sheet.csv", write_tmas(folder, ("train", "test"), (2, 2)))
    return folder


@pytest.fixture(scope="module")
def finished(tmp_path_factory, slides):
    folder = tmp_path_factory.mktemp("epithelium")
    training = {"max_steps": 600, "batch_size": 8, "crop_um": 100, "learning_rate": 0.005}
    study = brief_study(folder, "epithelium", network={"backbone": "plain", "channels": 8}, training=training)
    step(1, run := folder / "run", "--study", study, "--slides", slides / "sheet.csv", "--tma")
    assert "run 02_register.py first" in step(3, run, fails=True).stderr
    for number in range(2, 7):
        step(number, run)
    return run


@pytest.fixture
def run(tmp_path, finished):
    return shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoint.npz"))


def training_labels(folder):
    run = Run(folder)
    cores = {each.title: each.shape_l0.centroid for each in read_geojson(folder / "cores" / "tma_1_HE.geojson")}
    labels = labels_of(run, run.entries()[0], run.entries(), run.study())
    return labels, [name for name, centre in cores.items() if not labels.unlabelled_l0.contains(centre)]


def test_generated_masks_lie_on_the_true_border(finished):
    borders = pd.read_csv(finished / "evaluation" / "border.csv")
    assert set(borders["method"]) == {"nuclei", "whole tissue"}
    by_nuclei = borders.query("method == 'nuclei'")
    assert np.average(by_nuclei["mean_um"], weights=by_nuclei["points"]) <= 0.34


def test_a_lost_core_is_listed_and_left_out_and_a_negative_one_is_empty(finished):
    statuses = pd.read_csv(finished / "evaluation" / "registration.csv").query("moving == 'tma_1_CK'")
    assert statuses.set_index("core")["status"].to_dict() == {"A-1": "lost", "A-2": "ok", "B-1": "ok", "B-2": "ok"}
    labels, labelled_cores = training_labels(finished)
    assert labelled_cores == ["A-2", "B-1", "B-2"]
    cores = read_geojson(finished / "cores" / "tma_1_HE.geojson")
    assert [bool(shapely.intersects(core.shape_l0, labels.outlines_l0).any()) for core in cores] == [
        False,
        True,
        False,
        True,
    ]


def test_a_model_taught_by_generated_masks_finds_new_epithelium(finished):
    metrics = pd.read_csv(finished / "evaluation" / "metrics.csv").set_index(["split", "slide"])
    cores = pd.read_csv(finished / "evaluation" / "metrics_by_core.csv").query("split == 'test'")
    pooled = metrics.loc[("test", "all")]
    assert pooled["f1"] == pooled["dice"] > 0.85  # of a tiny network, in under a minute
    assert len(cores) == 4
    assert [pooled["dice_mean"], pooled["dice_sd"]] == pytest.approx(
        [cores["dice"].mean(), cores["dice"].std()], abs=2e-4
    )


def test_the_mask_and_its_polygons_agree_and_have_holes(finished):
    mask = tifffile.imread(finished / "masks" / "tma_2_HE.ome.tif")
    outlines = Labels.of(read_geojson(finished / "detections" / "tma_2_HE.geojson"), ["epithelium"]).outlines_l0
    assert set(np.unique(mask)) == {0, 255}
    mask_um2 = np.count_nonzero(mask) * Run(finished).study().mpp ** 2
    assert shapely.area(outlines).sum() * TMA_MPP**2 == pytest.approx(mask_um2, rel=0.01)
    assert shapely.get_num_interior_rings(outlines).sum() > 0


def test_areas_and_a_marker_by_compartment_and_distance_are_the_true_ones(run, slides):
    step(6, run, "--use", "annotations")
    truth = read_geojson(slides / "tma_2_HE.geojson")
    epithelium, lymphocytes = union_of(truth, "epithelium"), shapely.get_parts(union_of(truth, "lymphocyte"))
    areas = pd.read_csv(run / "applications" / "areas.csv").query("slide == 'tma_2_HE'")
    assert areas["epithelium_um2"].sum() == pytest.approx(epithelium.area * TMA_MPP**2, rel=0.02)
    markers = pd.read_csv(run / "applications" / "markers.csv").query("slide == 'tma_2_CD8'")
    sums = markers.groupby(["compartment", "distance_um"]).sum(numeric_only=True)
    assert sums.loc[("stroma", "all"), "area_um2"] == pytest.approx(areas["stroma_um2"].sum(), rel=0.02)
    distances_um = shapely.distance(epithelium, lymphocytes) * TMA_MPP
    expected = [np.sum(distances_um == 0), np.sum(distances_um > 0), np.sum((distances_um > 0) & (distances_um < 25))]
    rows = [("epithelium", "all"), ("stroma", "all"), ("stroma", "0 to 25")]
    assert sums.loc[rows, "positive_nuclei"].tolist() == pytest.approx(expected, rel=0.05)
    # Drawn with a radius of 2.5 µm; the blurred rim adds up to a pixel and a half.
    assert 2.5 < np.sqrt(sums.loc[rows[1], "dab_area_um2"] / expected[1] / np.pi) < 3.25


def test_a_core_that_the_user_ignores_or_that_fails_is_left_out(run):
    def edit(name, change):
        document = json.loads((path := run / "cores" / name).read_text())
        change({each["properties"]["name"]: each["properties"] for each in document["features"]})
        path.write_text(json.dumps(document))

    edit("tma_1_HE.geojson", lambda cores: cores["A-2"].update(classification={"name": "Ignore*"}))
    edit("tma_1_CK.geojson", lambda cores: cores["B-1"].update(name="A-1"))
    assert "as you edited them" in step(1, run, "--tma").stdout
    assert "has changed since: run 02" in step(3, run, fails=True).stderr
    assert "1 of 3 cores; failed: A-1; lost: B-1" in step(2, run).stdout
    assert training_labels(run)[1] == ["B-2"]


def test_a_section_needs_no_cores_and_a_model_needs_no_study(tmp_path, finished, slides):
    (tmp_path / "s.csv").write_text(f"slide,reference\n{slides}/tma_1_HE.tif,\n{slides}/tma_1_CK.tif,tma_1_HE\n")
    step(1, tmp_path / "run", "--study", "epithelium", "--slides", tmp_path / "s.csv")
    assert "a mask from DAB" in step(2, tmp_path / "run").stdout
    whole, by_core = (
        union_of(read_geojson(each / "registration/tma_1_CK/mask.geojson"), "epithelium")
        for each in (tmp_path / "run", finished)
    )
    assert (whole & by_core).area > 0.95 * (whole | by_core).area

    step(4, tmp_path / "new", "--model", finished, "--slides", slides / "tma_2_HE.tif")
    name = "masks/tma_2_HE.ome.tif"
    assert (tmp_path / "new" / name).read_bytes() == (finished / name).read_bytes()
    assert "of epithelium" in step(6, tmp_path / "new").stdout


def test_what_is_ignored_or_outside_the_users_tissue_is_neither_measured_nor_taught(run, tmp_path):
    cores = {each.title: each.shape_l0 for each in read_geojson(run / "cores" / "tma_1_HE.geojson")}
    write_geojson(tmp_path / "tissue.geojson", [Annotation("", cores["B-2"])])
    sheet = pd.read_csv(run / "slides.csv", dtype=str)
    sheet.loc[0, "tissue_mask"] = str(tmp_path / "tissue.geojson")
    sheet.to_csv(run / "slides.csv", index=False)
    assert "has changed since: run 02" in step(3, run, fails=True).stderr
    for number in (2, 4, 6):
        step(number, run)
    assert training_labels(run)[1] == ["B-2"]
    areas = pd.read_csv(run / "applications" / "areas.csv").query("slide == 'tma_1_HE'")
    assert areas[areas["stroma_um2"] > 100]["core"].tolist() == ["B-2"]


def test_corrections_to_a_generated_mask_count_and_renamed_cores_are_paired_anew(run):
    path, before = run / "registration/tma_1_CK/mask.geojson", len(training_labels(run)[0].outlines_l0)
    write_geojson(path, [*read_geojson(path), Annotation("Tumor", shapely.Point(99, 99).buffer(9))])
    assert len(training_labels(run)[0].outlines_l0) == before + 1
    (path := run / "cores/tma_1_HE.geojson").write_text(path.read_text().replace("B-", "C-"))
    assert "cores of tma_1_HE have changed: run 01" in step(2, run, fails=True).stderr
    assert "lost: A-1\n" in step(1, run).stdout


def test_a_stranger_gives_no_mask_and_holds_up_nothing_else(tmp_path, slides):
    rows = f"slide,reference\n{slides}/tma_1_HE.tif,\n{tmp_path}/other.tif,tma_1_HE\n"
    write_pyramid(tmp_path / "other.tif", draw_core(np.random.default_rng(9)).images["CK"], TMA_MPP)
    (tmp_path / "s.csv").write_text(rows)
    step(1, tmp_path / "run", "--study", "epithelium", "--slides", tmp_path / "s.csv")
    step(2, tmp_path / "run", fails=True)
    assert (
        "tma_1_HE is left out: its re-stain other could not be registered"
        in step(3, tmp_path / "run", fails=True).stdout
    )


def test_a_section_is_no_array_and_ignore_alone_is_no_label(tmp_path, kidney):
    write_pyramid(tmp_path / "a.tif", np.concatenate([kidney[0][200:800, 200:1000]] * 4, axis=1), 2.0)
    write_geojson(tmp_path / "a.geojson", [Annotation("Ignore*", shapely.box(0, 0, 99, 99))])
    arguments = "--study", "epithelium", "--slides", tmp_path / "a.tif"
    assert "tissue microarray" in step(1, tmp_path / "run", *arguments, "--tma", fails=True).stderr
    assert "(1 unlabelled)" in step(1, tmp_path / "section", *arguments).stdout


def test_few_real_nuclei_are_positive_where_few_are_brown(tmp_path):
    folder = real_data("restain")
    write_geojson(tmp_path / "a.geojson", [Annotation("epithelium", shapely.box(0, 0, 400, 800))])
    rows = f"{folder}/merkel_a_he.png,a.geojson,,\n{folder}/merkel_a_ihc.png,,pHH3,merkel_a_he\n"
    (tmp_path / "s.csv").write_text("slide,annotations,stain,reference\n" + rows)
    step(1, tmp_path / "run", "--study", "epithelium", "--slides", tmp_path / "s.csv", "--mpp", 0.25)
    step(2, tmp_path / "run")
    step(6, tmp_path / "run", "--use", "annotations")
    totals = pd.read_csv(tmp_path / "run/applications/markers.csv").query("distance_um == 'all'").sum(numeric_only=True)
    assert 3 <= totals["positive_nuclei"] <= 12 < 300 < totals["nuclei"]
