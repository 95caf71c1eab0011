import numpy as np
import pandas as pd
import pytest
from conftest import brief_study, step

from lib.errors import InputError
from lib.models.card import load_model
from lib.models.fine_tuning import for_classes, load_start
from lib.phantoms.kidney import write_kidneys
from lib.study import changed, load_study


def test_classes_keep_their_weights_by_name():
    learnt, fresh = np.array([[10, 11, 12]]), np.array([[0, 1, 2, 3]])
    assert for_classes(learnt, fresh, ["PF", "CV"], ["duct", "cv", "PF"]).tolist() == [[10, 1, 12, 11]]


def test_more_slides_loosen_the_hold_of_the_first_weights_and_a_new_class_ends_it(study):
    start = load_start(changed(study, {"training.start_from": "glomeruli"}))
    assert start.pull(["Glomerulus"], 1) == pytest.approx(10 * start.pull(["glomerulus"], 10))
    assert start.pull(["glomerulus"], 10) > 0
    assert start.pull(["glomerulus", "artery"], 1) == 0


@pytest.mark.parametrize(("name", "message"), [("liver", r"needs cascade_ious = \[\]"), ("epithelium", "masks")])
def test_another_network_is_refused_with_what_differs(name, message):
    with pytest.raises(InputError, match=message):
        load_start(changed(load_study(name), {"training.start_from": "glomeruli"}))


def test_the_shipped_model_learns_a_new_class_and_keeps_its_own(tmp_path):
    write_kidneys(slides := tmp_path / "slides", 1, (4000, 3000))
    settings = {"training": {"max_steps": 120, "batch_size": 8}, "network": {"int8": False, "backbone": "resnet34"}}
    study = brief_study(tmp_path, "glomeruli", classes=["artery", "glomerulus"], **settings)
    step(1, run := tmp_path / "run", "--study", study, "--slides", slides)
    step(3, run, "--from", "glomeruli")
    assert "trained already" in step(3, run).stdout
    step(4, run)
    step(5, run)
    metrics = pd.read_csv(run / "evaluation" / "metrics.csv").query("slide == 'all'").set_index("class")
    assert metrics.loc["glomerulus", "average_precision"] > 0.7
    assert metrics.loc["artery", "average_precision"] > 0.2
    card = load_model(run / "model")[1]
    assert [used.split for used in card.trained_on()] == ["train"] + 6 * ["earlier"]
    assert card.study.network.backbone == "resnet18_slim"
    assert "HuBMAP" in card.credit
    assert len(load_start(changed(card.study, {"training.start_from": str(run)})).weights) > 100
