"""One short training, shared by the tests of the network, its checkpoints and its export."""

import itertools
import re

import msgspec
import numpy as np
import pytest
import tensorflow as tf
from conftest import by_iou

from lib.annotations.shapes import Labels
from lib.boxes import Boxes
from lib.crops import CropSampler, CropSource
from lib.errors import InputError
from lib.metrics import match_boxes
from lib.models import fine_tuning, rcnn
from lib.models.export import to_int8, to_onnx
from lib.models.losses import Batch, detector_loss
from lib.models.runtime import Predictor
from lib.models.trainer import DetectorTrainer
from lib.models.training import train
from lib.phantoms.drawing import write_pyramid
from lib.phantoms.kidney import draw_kidney
from lib.slides import Slide
from lib.study import changed
from lib.validation import Verdict

STEPS = 160


@pytest.fixture(scope="module")
def small_study(study):
    """From noise, so that no download is needed."""
    replace = msgspec.structs.replace
    training = replace(study.training, max_steps=STEPS, batch_size=8, restain_share=0.0)
    return replace(study, network=replace(study.network, weights=""), training=training)


@pytest.fixture(scope="module")
def sampler(tmp_path_factory, small_study, kidney):
    folder = tmp_path_factory.mktemp("slide")
    write_pyramid(folder / "a.tif", kidney[0], 2.0)
    with Slide(folder / "a.tif") as slide:
        source = CropSource(slide, Labels.of(kidney[1], small_study.classes), small_study.mpp, folder)
    return CropSampler([source], small_study)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, small_study, sampler):
    """Stopped at its second validation, and finished by another trainer."""
    folder, calls = tmp_path_factory.mktemp("model"), itertools.count(1)

    def validate(_):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return Verdict(1.0, 0.0, 0.5, {})

    stopped = DetectorTrainer(small_study, sampler)
    with pytest.raises(KeyboardInterrupt):
        train(stopped, validate, 1e6, folder, "inputs")
    with pytest.raises(InputError, match="from other slides"):
        train(stopped, validate, 1e6, folder, "other inputs")
    trainer = DetectorTrainer(small_study, sampler)
    return trainer, train(trainer, validate, 1e6, folder, "inputs")


@pytest.fixture(scope="module")
def exported(trained):
    return to_onnx(trained[0].graph)


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    rgb, annotations = draw_kidney((3072, 2304), "PAS", np.random.default_rng(5))
    truth = Labels.of(annotations, ["glomerulus"]).boxes_l0
    path = tmp_path_factory.mktemp("unseen") / "a.tif"
    write_pyramid(path, rgb, 2.0)
    with Slide(path) as slide:
        return slide.overview(3.0), truth.at(truth.xyxy * 2 / 3)


def test_training_resumes_where_it_stopped_and_learns(trained, unseen):
    trainer, progress = trained
    assert [row.step for row in progress.log] == sorted({row.step for row in progress.log})
    assert progress.step == STEPS
    losses = [row.loss for row in progress.log]
    assert max(losses[15:19]) < losses[0]  # starting afresh after the stop would show here
    found = trainer.predict(unseen[0])
    best = found[np.argsort(-found.scores)[: len(unseen[1])]]
    assert np.mean(match_boxes(best, unseen[1], by_iou(0.5)) >= 0) > 0.7


@pytest.mark.parametrize("size", [(768, 1024), (400, 656)])
def test_onnx_and_tensorflow_give_the_same_boxes(trained, exported, unseen, size):
    rgb = np.ascontiguousarray(unseen[0][: size[0], : size[1]])
    expected, actual = trained[0].predict(rgb), Predictor(exported)(rgb)
    assert len(expected) >= 2
    assert actual.xyxy == pytest.approx(expected.xyxy, abs=0.02)
    assert actual.scores == pytest.approx(expected.scores, abs=1e-3)


def test_int8_keeps_the_boxes_in_under_5_mb(trained, exported, sampler, unseen):
    model = to_int8(exported, [crop.rgb for _ in range(4) for crop in sampler.batch()])
    expected, actual = trained[0].predict(unseen[0]), Predictor(model)(unseen[0])
    best = expected[np.argsort(-expected.scores)[:8]]
    partners = match_boxes(best, actual, by_iou(0.5))
    assert min(partners) >= 0
    assert actual.scores[partners] == pytest.approx(best.scores, abs=0.15)
    assert len(model) < 5e6
    assert len(Predictor(model)(np.full((16, 16, 3), 255, np.uint8))) == 0


def test_a_window_has_no_limit_on_its_boxes(exported, unseen):
    x, y = unseen[1].centres[0].astype(int)
    found = Predictor(exported)(np.tile(unseen[0][y - 48 : y + 48, x - 48 : x + 48], (13, 13, 1)))
    assert len(found) >= 150


def test_anchors_and_pooling_are_the_gardens(small_study):
    from official.vision.ops import anchor, spatial_transform_ops

    logits = {"3": tf.zeros((1, 12, 20, 2)), "4": tf.zeros((1, 6, 10, 2))}
    expected = anchor.Anchor(3, 4, 2, [1.0], 84 / 2.8 / 8, (96, 160)).multilevel_boxes
    for level, grid in rcnn.anchor_grid(small_study, logits).items():
        assert grid.numpy() == pytest.approx(expected[level].numpy(), abs=1e-3)

    feature, boxes = tf.random.normal((2, 12, 20, 3)), tf.constant([[[9.0, 17, 60, 90]], [[30, 40, 70, 75]]])
    # The Garden puts a cell's value at its corner; here it is at its centre, 4 px further.
    expected = spatial_transform_ops.multilevel_crop_and_resize({"3": feature}, boxes - 4, 5)
    assert rcnn._pool(feature, boxes / 8, 5).numpy() == pytest.approx(expected.numpy()[:, 0], abs=1e-4)


def test_ignored_background_adds_nothing_to_the_loss(small_study, sampler):
    crops = sampler.batch()
    batch = Batch.of([type(crop)(crop.rgb, Boxes.of([]), crop.is_ignored, crop.source, crop.to_l0) for crop in crops])
    detector = rcnn.build_detector(small_study)
    losses = [
        float(detector_loss(detector, small_study, batch._replace(is_ignored=np.full((8, 40, 40), value)))[0])
        for value in (False, True)
    ]
    assert losses[0] > 1
    assert losses[1] == 0


def test_fine_tuning_draws_all_but_the_first_layers_back(small_study, sampler, monkeypatch):
    monkeypatch.setattr(fine_tuning, "PULL_ON_ONE_SLIDE", 1.0)  # all the way
    start = fine_tuning.load_start(changed(small_study, {"training.start_from": "glomeruli"}))
    trainer = DetectorTrainer(small_study, sampler, start)
    trainer.set_first_weights()
    trainer.learn(small_study.training.learning_rate)
    moved = {
        re.split("[./]", variable.name)[0]
        for variable, first, now in zip(trainer.network.weights, start.weights, trainer.weights(), strict=True)
        if variable.trainable and np.abs(now - first).max() > 1e-5
    }
    assert moved == {"conv1", "bn1", "layer1"}
