from pathlib import Path

import pandas as pd
import pytest
from conftest import brief_study, step

from lib.errors import InputError
from lib.experiments.tables import experiment_plot, summary_table
from lib.experiments.trials import plan_trials
from lib.phantoms.kidney import write_kidneys
from lib.sheet import Entry

# Ten cases, each with a PAS and a silver slide.
ENTRIES = [
    Entry(Path(f"{case}{stain}"), name=f"{case}{stain}", case=f"c{case}", stain=stain, split=split)
    for case, split in enumerate(["train"] * 6 + ["val"] * 2 + ["test"] * 2)
    for stain in ("PAS", "silver")
]


def plan(study, folds=None, **varied):
    return plan_trials(study, ENTRIES, ENTRIES, {key.replace("__", "."): each for key, each in varied.items()}, folds)


def of_split(trial, split, field="name"):
    return {getattr(entry, field) for entry in trial.entries if entry.split == split}


def test_folds_test_every_case_once_and_never_share_one(study):
    trials = plan(study, 5)
    assert sorted(case for trial in trials for case in of_split(trial, "test", "case")) == [f"c{n}" for n in range(10)]
    for trial in trials:
        assert [len(of_split(trial, split, "case")) for split in ("train", "val", "test")] == [6, 2, 2]
    assert [entry.split for entry in ENTRIES[:12]] == ["train"] * 12


def test_fewer_train_slides_are_nested_and_leave_the_test_alone(study):
    few, more = plan(study, train_slides=["3", "8"])
    assert len(of_split(few, "train")) == 3
    assert of_split(few, "train") < of_split(more, "train")
    assert of_split(few, "test") == of_split(more, "test")


def test_a_model_of_one_stain_is_tested_on_all(study):
    one, every = plan(study, train_on__stain=["pas", "all"])
    assert of_split(one, "train", "stain") | of_split(one, "val", "stain") == {"PAS"}
    assert of_split(one, "test", "stain") == of_split(every, "train", "stain") == {"PAS", "silver"}


def test_settings_are_read_as_in_a_study_file(liver_study):
    (trial,) = plan(liver_study, tile_um=["930"], tiling__far_zooms=["[]"], network__weights=["timm/a"])
    tiling = trial.study.tiling
    assert (trial.study.training.crop_um, tiling.window_um, tiling.overlap_um, tiling.far_zooms) == (930, 930, 465, ())
    assert trial.study.network.weights == "timm/a"
    assert "/" not in trial.name


@pytest.mark.parametrize(
    ("varied", "message"),
    [
        ({"training__batchsize": ["4"]}, "unknown field `batchsize`"),
        ({"tile_um": ["large"]}, "Expected `float`"),
        ({"train_slides": ["13"]}, "up to 12"),
        ({"train_on__lab": ["A"]}, "no column 'lab'"),
        ({"train_on__stain": ["HE"]}, "no labelled slide in the train split"),
        ({"folds": 11}, "which is 10"),
    ],
)
def test_a_mistake_shows_before_any_training(study, varied, message):
    with pytest.raises(InputError, match=message):
        plan(study, **varied)


def test_folds_are_pooled_by_their_counts():
    rows = [("1", "PF", 9, 1, 1, 0.9), ("1", "CV", 1, 0, 0, 1), ("2", "PF", 1, 1, 1, 0.5), ("2", "CV", 1, 2, 2, 1 / 3)]
    rows += [("1", "mean", 10, 1, 1, 0.95), ("2", "mean", 2, 3, 3, 0.417)]
    trials = pd.DataFrame(rows, columns=["fold", "class", "tp", "fp", "fn", "f1"]).assign(slides_seen_in_training=0)
    summary = summary_table(trials)
    assert summary.set_index("class")["f1"].to_dict() == pytest.approx(
        {"PF": 5 / 6, "CV": 0.5, "mean": 2 / 3}, abs=1e-4
    )
    assert summary["f1_sd"][0] == pytest.approx(0.2828)
    assert experiment_plot(trials, summary).startswith(b"\x89PNG")


def test_an_experiment_scores_a_model_on_another_cohort_and_resumes(tmp_path):
    write_kidneys(tmp_path, 3, (2400, 2000))
    rows = [
        f"phantom_0{n}.tif,phantom_0{n}.geojson,{rest}" for n, rest in enumerate(["train,A", "test,A", "test,B"], 1)
    ]
    (tmp_path / "s.csv").write_text("\n".join(["slide,annotations,split,cohort", *rows]))
    training = {"max_steps": 2, "batch_size": 4, "start_from": "glomeruli"}
    study = brief_study(tmp_path, "glomeruli", training=training, network={"int8": False})
    step(1, run := tmp_path / "run", "--study", study, "--slides", tmp_path / "s.csv")
    assert "trained already" not in step("experiment", run, "--vary", "train_on.cohort", "A").stdout
    summary = pd.read_csv(run / "experiments" / "train_on.cohort" / "summary.csv").set_index("test_on.cohort")
    metrics = pd.read_csv(next(run.glob("experiments/*/*/evaluation/metrics.csv"))).set_index("slide")
    assert summary.loc[["A", "B"], "f1"].tolist() == metrics.loc[["phantom_02", "phantom_03"], "f1"].tolist()
    assert summary["tp"].min() > 0
    assert "trained already" in step("experiment", run, "--vary", "train_on.cohort", "A").stdout
