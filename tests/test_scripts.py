"""The six scripts, run as users run them."""

import json
import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from conftest import brief_study, command, step
from PIL import Image
from test_interruptions import struck

from lib.phantoms.kidney import write_kidneys
from lib.report.page import MAX_SHOWN
from lib.run import Run
from lib.study import DATA_DIR

SHIPPED = ("--model", "glomeruli")


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    write_kidneys(folder, 3, (3000, 2400))
    return folder


@pytest.fixture(scope="module")
def finished(tmp_path_factory, slides):
    """A run of all six steps on a study file of the user's own."""
    folder = tmp_path_factory.mktemp("finished")
    text = (DATA_DIR / "glomeruli.toml").read_text("utf-8").replace("timm/resnet18.a1_in1k", "")
    text += "[recipes.brief.training]\nmax_steps = 400\nbatch_size = 8\nrestain_share = 0.6\n"
    (folder / "mine.toml").write_text(text, "utf-8")
    step(1, folder / "run", "--study", folder / "mine.toml", "--recipe", "brief", "--slides", slides)
    for number in range(2, 7):
        step(number, folder / "run")
    return folder / "run"


@pytest.fixture
def run(tmp_path, finished):
    """A copy to change, which also shows that a run can be moved."""
    return shutil.copytree(finished, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoint.npz"))


def features(path):
    return json.loads(path.read_text())["features"]


def test_the_six_steps_learn_score_and_measure(finished):
    metrics = pd.read_csv(finished / "evaluation" / "metrics.csv").set_index(["split", "slide", "class"]).sort_index()
    assert list(metrics.columns[:6]) == ["tp", "fp", "fn", "precision", "recall", "f1"]
    assert metrics.loc[("train", "all", "glomerulus"), "average_precision"] > 0.8
    counts = pd.read_csv(finished / "applications" / "counts.csv").set_index(["slide", "region"])
    for row in pd.read_csv(finished / "slides.csv").itertuples():
        scores = metrics.loc[(row.split, row.name, "glomerulus")]
        assert scores.tp + scores.fn == (finished / "annotations" / f"{row.name}.geojson").read_text().count(
            '"glomerulus"'
        )
        assert scores.tp + scores.fp == counts.loc[(row.name, "tissue"), "count"]
        assert scores.tp + scores.fp == len(pd.read_csv(finished / "detections" / f"{row.name}.csv"))
    objects = pd.read_csv(finished / "applications" / "objects.csv")
    assert len(objects) == len(list(finished.glob("applications/crops/*/*.jpg"))) > 0
    page = (finished / "report" / "index.html").read_text("utf-8")
    assert 'id="evaluation"' in page
    assert 'id="applications"' in page
    assert "http" not in page.split("base64,")[0]


def test_finished_work_is_not_redone_or_written_over(run):
    assert "trained already" in step(3, run).stdout
    assert "move it away" in step(3, run, "--minutes", 1, fails=True).stderr
    assert step(4, run).stdout.count("done already") == 3
    assert "done already" not in step(4, run, "--threshold", 0.9).stdout


def test_corrections_are_measured_but_not_scored_and_never_lost(run):
    path, before = run / "detections" / "phantom_01.geojson", (run / "evaluation" / "metrics.csv").read_text()
    path.write_text(corrected := json.dumps(features(path)[:1]))
    assert "phantom_01: 1 glomerulus in tissue" in step(6, run).stdout
    step(5, run)
    assert (run / "evaluation" / "metrics.csv").read_text() == before
    assert "your version is now" in step(4, run, "--threshold", 0.9).stdout
    assert [kept.read_text() for kept in run.glob("replaced/detections/*")] == [corrected]


def test_detections_of_other_settings_or_weights_are_not_scored(run):
    settings = (run / "study.toml").read_text()
    (run / "study.toml").write_text(settings.replace("second_looks = 8", "second_looks = 0"))
    assert "run 04_detect.py first" in step(5, run, fails=True).stderr
    (run / "study.toml").write_text(settings)
    shutil.copy(DATA_DIR / "models" / "glomeruli" / "model.onnx", run / "model")
    assert "earlier model" in step(5, run, fails=True).stderr


def test_real_slides_do_not_join_phantoms(tmp_path, slides):
    step(1, tmp_path, "--study", "glomeruli")
    assert "holds phantoms" in step(1, tmp_path, "--slides", slides, fails=True).stderr


def test_the_report_drops_scores_of_earlier_detections(run):
    step(4, run, "--threshold", 1)
    step(6, run)
    assert 'id="evaluation"' not in (run / "report" / "index.html").read_text("utf-8")


def test_a_subset_is_never_scored(run):
    (run / "detections" / "phantom_02.geojson").unlink()
    assert "phantom_02 has no detections" in step(5, run, fails=True).stderr


def test_a_changed_scale_is_not_answered_from_old_detections(run):
    pd.read_csv(run / "slides.csv").assign(mpp=2.2).to_csv(run / "slides.csv", index=False, sep=";", decimal=",")
    assert "run 04_detect.py first" in step(5, run, fails=True).stderr
    assert step(4, run).stdout.count("2.2 µm/px (sheet, not the file's 2)") == 3


def test_another_runs_model_gives_the_same_detections(tmp_path, finished, slides):
    step(4, tmp_path, "--model", finished, "--slides", slides / "phantom_01.tif")
    name = "detections/phantom_01.geojson"
    assert features(tmp_path / name) == features(finished / name)
    assert "nothing to score" in step(5, tmp_path).stdout


def test_naming_a_labelled_sheet_again_does_not_detect_again(tmp_path, slides):
    (tmp_path / "s.csv").write_text(f"slide,annotations\n{slides}/phantom_01.tif,{slides}/phantom_01.geojson\n")
    outputs = [step(4, tmp_path / "run", *SHIPPED, "--slides", tmp_path / "s.csv").stdout for _ in range(2)]
    assert ["done already" in output for output in outputs] == [False, True]


def test_steps_run_too_early_name_the_one_to_run_first(tmp_path, slides):
    for number in (2, 3, 5, 6):
        assert "01_prepare_data.py" in step(number, tmp_path, fails=True).stderr
    step(1, tmp_path, "--study", "glomeruli", "--slides", slides)
    assert "03_train.py" in step(4, tmp_path, fails=True).stderr
    for number in (5, 6):
        assert "04_detect.py" in step(number, tmp_path, fails=True).stderr


def test_labels_are_measured_without_a_model_and_never_when_out_of_date(tmp_path, slides):
    mine = shutil.copytree(slides, tmp_path / "mine")
    step(1, tmp_path / "run", "--study", "glomeruli", "--slides", mine)
    fewer = [each for each in features(mine / "phantom_01.geojson") if "artery" not in str(each)][:3]
    (mine / "phantom_01.geojson").write_text(json.dumps(fewer))
    assert "has changed: run 01" in step(6, tmp_path / "run", "--use", "annotations", fails=True).stderr
    step(1, tmp_path / "run")
    assert "phantom_01: 2 glomerulus in tissue" in step(6, tmp_path / "run", "--use", "annotations").stdout


def test_blank_glass_gives_empty_valid_files(tmp_path):
    glass = np.random.default_rng(0).normal(232, 2, (1500, 1500, 3)).astype(np.uint8)
    Image.fromarray(glass).save(tmp_path / "<glass>.jpg")
    step(4, tmp_path / "run", *SHIPPED, "--slides", tmp_path / "<glass>.jpg", "--mpp", 2)
    written = tmp_path / "run" / "detections" / "<glass>.geojson"
    assert json.loads(written.read_text()) == {"type": "FeatureCollection", "features": []}
    assert pd.read_csv(written.with_suffix(".csv")).empty
    step(6, tmp_path / "run")
    assert "&lt;glass&gt;" in (tmp_path / "run" / "report" / "index.html").read_text("utf-8")


def test_a_bad_slide_fails_alone(tmp_path, slides):
    Image.new("RGB", (50, 50)).save(tmp_path / "no_scale.png")
    (tmp_path / "broken.svs").write_text("not a slide")
    named = [tmp_path / "no_scale.png", tmp_path / "broken.svs", slides / "phantom_01.tif"]
    first, second, summary = step(4, tmp_path / "run", *SHIPPED, "--slides", *named, fails=True).stderr.splitlines()
    assert "no_scale.png" in first
    assert "--mpp" in first
    assert "broken.svs" in second
    assert summary == "2 of 3 slides failed: no_scale, broken"
    step(6, tmp_path / "run")


def test_detection_loads_no_tensorflow(tmp_path, slides):
    arguments = command(4, tmp_path, *SHIPPED, "--slides", slides / "phantom_01.tif")
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    imports = subprocess.run(arguments, env=environment, capture_output=True, text=True, check=True).stderr
    assert "onnxruntime" in imports
    assert "tensorflow" not in imports
    assert "huggingface" not in imports


def test_a_killed_training_ends_with_a_model(tmp_path, slides):
    brief = {"training": {"max_steps": 4, "batch_size": 2}, "splits": {"val": 0}, "network": {"int8": False}}
    step(1, tmp_path / "run", "--study", brief_study(tmp_path, "glomeruli", **brief), "--slides", slides)
    for moment in ("log.csv", "card.toml"):  # just after a checkpoint; just after the model
        struck("kill", moment, 3, tmp_path / "run")
    assert "going on from step 4" in step(3, tmp_path / "run").stdout
    files = sorted(path.name for path in (tmp_path / "run" / "model").iterdir())
    assert files == ["card.toml", "checkpoint.npz", "log.csv", "model.onnx", "training.png"]


def test_labels_imported_by_an_earlier_version_keep_their_bytes(run):
    path = run / "annotations" / "phantom_01.geojson"
    with Run(run).rewriting(path):
        path.write_text(earlier := json.dumps(json.loads(path.read_text())))
    step(1, run)
    assert path.read_text() == earlier


@pytest.mark.parametrize("number", [1, 2, 3, 4, 5, 6, "experiment"])
def test_help_loads_no_heavy_library(number):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = subprocess.run(command(number, "--help"), env=environment, capture_output=True, text=True, check=True)
    assert "RUN" in result.stdout
    assert "argparse" in result.stderr
    assert "numpy" not in result.stderr


def test_a_cohort_is_measured_whole_but_only_its_first_slides_are_pictured(tmp_path, kidney):
    (folder := tmp_path / "slides").mkdir()
    for number in range(MAX_SHOWN + 2):
        Image.fromarray(kidney[0][400:600, 500:700]).save(folder / f"s{number:02}.png")
    step(4, run := tmp_path / "run", *SHIPPED, "--slides", folder, "--mpp", 2)
    step(6, run)
    page = (run / "report" / "index.html").read_text("utf-8")
    assert pd.read_csv(run / "applications" / "counts.csv")["slide"].nunique() == MAX_SHOWN + 2
    assert page.count('alt="s') == MAX_SHOWN
    assert page.count(f"Only the first {MAX_SHOWN} slides") == 2
