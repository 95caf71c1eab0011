import pickle

import pytest

from lib.errors import InputError
from lib.files import fingerprint
from lib.study import DATA_DIR, Network, Tiling, Training, load_study

BUILT_IN = (DATA_DIR / "glomeruli.toml").read_text("utf-8")


def test_a_recipe_changes_only_its_own_values(tmp_path, study):
    (tmp_path / "s.toml").write_text(BUILT_IN + "[recipes.slow.training]\nminutes = 90\n", "utf-8-sig")
    slow = load_study(tmp_path / "s.toml", "slow")
    assert (slow.recipe, slow.training.minutes, slow.training.crop_um) == ("slow", 90, study.training.crop_um)
    assert load_study(tmp_path / "s.toml") == study


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("batch_size", "batchsize", "unknown field `batchsize`"),
        ("min_iou = 0.5", "min_iou = 50", "scoring.min_iou"),
        ("min_iou = 0.5", "min_iou = 0,5", "line"),
        ("val = 0.2", "val = 0.9", "no cases to train on"),
    ],
)
def test_a_slip_in_a_study_is_named(tmp_path, old, new, cause):
    (tmp_path / "s.toml").write_text(BUILT_IN.replace(old, new), "utf-8")
    with pytest.raises(InputError, match=cause):
        load_study(tmp_path / "s.toml")


def test_unknown_studies_and_recipes_list_the_known():
    with pytest.raises(InputError, match=r"name one of .*glomeruli"):
        load_study("spleen")
    with pytest.raises(InputError, match="only fast, robust"):
        load_study("glomeruli", "quick")


def test_new_keys_leave_the_digests_of_format_1_runs_as_they_are():
    network = Network("resnet18", "timm/resnet18.a1_in1k", 64, 84.0, True)
    training = Training(28.0, 30000, 448.0, 16, 0.0015, 0.05, 0.5, 0.2, 1.35, 0.35, 0)
    assert fingerprint(network, training, Tiling(3584.0, 384.0, 1.25, 8)) == "656dc678794fdfa3"


def test_a_study_takes_from_its_base_what_it_does_not_set(tmp_path):
    (path := tmp_path / "mine.toml").write_text(
        'base = "glomeruli"\nclasses = ["artery"]\n[tiling]\noverlap_um = 500\n'
    )
    mine, base = load_study(path), load_study("glomeruli")
    assert (mine.classes, mine.tiling.overlap_um, mine.tiling.window_um) == (["artery"], 500, base.tiling.window_um)
    assert (base.classes, load_study(path, "paper").mpp) == (["glomerulus"], 1.82)
    path.write_text('base = "epithelium"\nclasses = ["necrosis"]')
    assert load_study(path).aliases == {}
    path.write_text('base = "kidney"')
    with pytest.raises(InputError, match="base is one of epithelium, glomeruli, liver"):
        load_study(path)


@pytest.mark.parametrize("name", ["glomeruli", "liver", "epithelium"])
def test_a_study_sent_to_a_worker_has_the_same_digest(name):
    assert fingerprint(pickle.loads(pickle.dumps(load_study(name)))) == fingerprint(load_study(name))
