import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf
from conftest import ROOT, brief_study, step

from lib.models.optimiser import Optimiser, strategy_for
from lib.phantoms.kidney import write_kidneys
from lib.study import changed, load_study


class Rows(NamedTuple):
    x: np.ndarray


def descend(**settings):
    """Two steps towards the mean of eight rows: the weights then, and what the last step found."""
    settings = {"optimiser": "sgd", "batch_size": 8, "weight_decay": 0} | settings
    training = changed(load_study("glomeruli"), {"training": settings}).training
    strategy = strategy_for(8)
    with strategy.scope():
        kernel = tf.Variable([1.0], name="kernel")

    def loss(rows):
        return tf.reduce_mean((kernel - rows.x) ** 2) / 2, rows.x

    optimiser = Optimiser([kernel], loss, training, strategy)
    outcomes = [optimiser.step(Rows(np.arange(8, dtype=np.float32)), 0.1) for _ in range(2)]
    return kernel.numpy().item(), outcomes[-1][1][0].tolist()


# The mean is 3.5. Step one moves by 0.1 x 2.5; step two by 0.1 x 2.25, and by 0.9 of step one.
EXPECTED = 1 + 0.25 + 0.225 + 0.9 * 0.25


@pytest.mark.parametrize("images_at_once", [0, 1, 3])
def test_a_batch_in_rounds_is_the_whole_batch(images_at_once):
    assert descend(images_at_once=images_at_once) == (pytest.approx(EXPECTED), list(range(8)))


def test_weight_decay_is_an_l2_penalty():
    first = 0.1 * (2.5 - 2 * 0.5)
    second = 0.1 * (2.5 - first - 2 * 0.5 * (1 + first)) + 0.9 * first
    assert descend(weight_decay=0.5)[0] == pytest.approx(1 + first + second)


TWO_DEVICES = """
import runpy, sys, tensorflow as tf
sys.path[:0] = [sys.argv[1], sys.argv[1] + "/tests"]
tf.config.set_visible_devices([], "GPU")
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import test_optimiser
print(test_optimiser.strategy_for(8).num_replicas_in_sync, *test_optimiser.descend(images_at_once=2), sep=";")
sys.argv = [sys.argv[1] + "/03_train.py", sys.argv[2]]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_two_devices_take_the_same_steps_as_one_and_train_a_detector(tmp_path):
    write_kidneys(tmp_path / "slides", 1, (2000, 1600))
    study = brief_study(tmp_path, "glomeruli", training={"max_steps": 40, "batch_size": 4}, network={"int8": False})
    step(1, tmp_path / "run", "--study", study, "--slides", tmp_path / "slides")
    result = subprocess.run([sys.executable, "-c", TWO_DEVICES, ROOT, tmp_path / "run"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    devices, weight, findings = result.stdout.splitlines()[0].split(";")
    assert (devices, float(weight), findings) == ("2", pytest.approx(EXPECTED), str(np.arange(8.0).tolist()))
    assert "(2 x CPU" in result.stdout
    losses = np.loadtxt(tmp_path / "run" / "model" / "log.csv", delimiter=",", skiprows=1, usecols=2)
    assert losses[-10:].mean() < 0.9 * losses[:10].mean()
