"""Turning batches into changes of the weights, on one device or on several."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from ..study import Schedule

MAX_GRADIENT_NORM = 10.0
MOMENTUM = 0.9


def strategy_for(batch_size: int) -> tf.distribute.Strategy:
    """As many of the GPUs as share a batch evenly."""
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    count = _largest_divisor(batch_size, len(devices))
    if count == 1:
        return tf.distribute.get_strategy()
    return tf.distribute.MirroredStrategy(devices[:count], tf.distribute.ReductionToOneDevice())


class Optimiser:
    """`loss` takes a named tuple of arrays, one row an image. It returns the loss, then any findings by image."""

    def __init__(
        self,
        weights: list[tf.Variable],
        loss: Callable[[Any], tuple[tf.Tensor, ...]],
        settings: Schedule,
        strategy: tf.distribute.Strategy,
    ) -> None:
        self._weights, self._loss, self._settings, self._strategy = weights, loss, settings, strategy
        common = {"global_clipnorm": MAX_GRADIENT_NORM, "jit_compile": False}
        with strategy.scope():
            if settings.optimiser == "adamw":
                self._rule = tf_keras.optimizers.AdamW(weight_decay=settings.weight_decay, **common)
                self._rule.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
            elif settings.optimiser == "adam":
                self._rule = tf_keras.optimizers.Adam(**common)
            else:
                self._rule = tf_keras.optimizers.SGD(momentum=MOMENTUM, **common)
            self._rule.build(weights)
        self._traced_gradients = tf.function(self._gradients, autograph=False)
        self._traced_update = tf.function(partial(strategy.run, self._update), autograph=False)

    @property
    def variables(self) -> list[tf.Variable]:
        return list(self._rule.variables)

    def step(self, arrays: Any, learning_rate: float) -> tuple[float, list[np.ndarray]]:
        """The loss and findings of one batch. It is dealt out to the devices, in rounds if it is too large for them."""
        devices = self._strategy.num_replicas_in_sync
        per_device = len(arrays[0]) // devices
        at_once = _largest_divisor(per_device, self._settings.images_at_once or per_device)
        dealt = [array.reshape(-1, devices, at_once, *array.shape[1:]) for array in arrays]
        total, outcomes = None, []
        for part in zip(*dealt, strict=True):
            gradients, *outcome = self._traced_gradients(type(arrays)(*part))
            total = tf.nest.map_structure(tf.add, total, gradients) if total else gradients
            outcomes.append(outcome)
        self._rule.learning_rate.assign(learning_rate)
        self._traced_update(args=(total, len(outcomes)))
        losses, *findings = zip(*outcomes, strict=True)
        return float(np.mean(losses)), [np.concatenate(each) for each in findings]

    def _gradients(self, by_device: Any) -> tuple[Any, ...]:
        def on_device() -> tuple[Any, ...]:
            device = tf.distribute.get_replica_context().replica_id_in_sync_group
            with tf.GradientTape() as tape:
                loss, *findings = self._loss(tf.nest.map_structure(lambda array: array[device], by_device))
            return tape.gradient(loss, self._weights, unconnected_gradients="zero"), loss, *findings

        gradients, loss, *findings = self._strategy.run(on_device)
        mean = partial(self._strategy.reduce, "MEAN", axis=None)
        joined = (tf.concat(self._strategy.experimental_local_results(each), 0) for each in findings)
        return [*map(mean, gradients)], mean(loss), *joined

    def _update(self, total: list[tf.Tensor], round_count: int) -> None:
        gradients = [gradient / round_count for gradient in total]
        if self._settings.optimiser != "adamw":  # which decays the weights by itself; the others take an L2 penalty
            gradients = [
                gradient + 2 * self._settings.weight_decay * weight if "kernel" in weight.name else gradient
                for gradient, weight in zip(gradients, self._weights, strict=True)
            ]
        self._rule.apply_gradients(zip(gradients, self._weights, strict=True), skip_gradients_aggregation=True)


def _largest_divisor(number: int, limit: int) -> int:
    return max(divisor for divisor in range(1, limit + 1) if number % divisor == 0)
