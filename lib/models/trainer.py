"""A detector in training: its weights, its optimiser and one step of it."""

import numpy as np
import tensorflow as tf
import tf_keras
from cpuinfo import get_cpu_info

from ..crops import Crop
from ..study import Study
from .backbones import load_timm_weights
from .losses import Batch, detector_loss
from .rcnn import as_predict, build_detector, detection_graph

OBJECT_PRIOR_LOGIT = -4.6  # start by calling 1% of the anchors objects, or the background swamps the first steps


class Trainer:
    def __init__(self, study: Study) -> None:
        tf_keras.utils.set_random_seed(study.training.seed)
        has_gpu = bool(tf.config.list_physical_devices("GPU"))
        # Half precision is 1.6 times as fast on processors that have it, and far slower on the others.
        use_bfloat16 = not has_gpu and "avx512_bf16" in get_cpu_info().get("flags", [])
        self.device = "GPU" if has_gpu else "CPU, bfloat16" if use_bfloat16 else "CPU"
        self._study = study
        self._learner = build_detector(study, "mixed_bfloat16" if use_bfloat16 else "float32")
        self._optimiser = tf_keras.optimizers.AdamW(
            weight_decay=study.training.weight_decay, global_clipnorm=10.0, jit_compile=False
        )
        self._optimiser.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
        self._optimiser.build(self._learner.trainable_variables)
        self._traced_step = tf.function(self._step, autograph=False)

        # A full-precision twin is what gets validated and exported.
        self.detector = build_detector(study)
        self.graph = detection_graph(self.detector, study)
        self.predict = as_predict(self.graph)

    def start_afresh(self) -> None:
        if self._study.network.weights:
            load_timm_weights(self._learner.backbone, self._study.network.weights)
        for variable in self._learner.rpn_head.variables:
            if "rpn-scores/bias" in variable.name:
                variable.assign(tf.fill(variable.shape, OBJECT_PRIOR_LOGIT))

    def learn(self, crops: list[Crop], learning_rate: float) -> tuple[float, np.ndarray, np.ndarray]:
        """One step. Returns what `detector_loss` does."""
        self._optimiser.learning_rate.assign(learning_rate)
        loss, worst_scores, worst_xy = self._traced_step(Batch.of(crops))
        return float(loss), worst_scores.numpy(), worst_xy.numpy()

    def update_detector(self) -> None:
        self.detector.set_weights(self._learner.get_weights())

    def state(self) -> list[np.ndarray]:
        """All that is needed to go on training."""
        return [variable.numpy() for variable in self._variables()]

    def restore(self, state: list[np.ndarray]) -> None:
        for variable, value in zip(self._variables(), state, strict=True):
            variable.assign(value)

    def _variables(self) -> list[tf.Variable]:
        return [*self._learner.weights, *self._optimiser.variables]

    def _step(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        with tf.GradientTape() as tape:
            loss, worst_scores, worst_xy = detector_loss(self._learner, self._study, batch)
        variables = self._learner.trainable_variables
        self._optimiser.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss, worst_scores, worst_xy
