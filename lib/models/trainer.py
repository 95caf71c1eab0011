"""A network in training: its weights, its optimiser and one step of it."""

from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras
from cpuinfo import get_cpu_info

from ..boxes import Boxes
from ..crops import Crop, CropSampler
from ..patches import Patches, PatchSampler
from ..study import BoxStudy, MaskStudy, Study
from .backbones import load_timm_weights
from .fine_tuning import FIRST_LAYERS, Start, for_classes
from .losses import Batch, detector_loss
from .optimiser import Optimiser, strategy_for
from .rcnn import build_detector, detection_graph
from .schedule import step_count
from .unet import build_unet, segmentation_graph, unet_loss

OBJECT_PRIOR_LOGIT = -4.6  # start by calling 1% of the anchors objects, or the background swamps the first steps


class Trainer(ABC):
    """`network` is a full-precision twin of the one that learns. It is what `graph` runs, to validate and export."""

    def __init__(self, study: Study, sampler: CropSampler | PatchSampler, start: Start | None = None) -> None:
        tf_keras.utils.set_random_seed(study.training.seed)
        self.study, self.sampler = study, sampler
        self.step_count = step_count(study.training, sampler.epoch_size)
        has_gpu, strategy = bool(tf.config.list_physical_devices("GPU")), strategy_for(study.training.batch_size)
        # Half precision is 1.6 times as fast on processors that have it, and far slower on the others.
        use_bfloat16 = not has_gpu and "avx512_bf16" in get_cpu_info().get("flags", [])
        self.device = "GPU" if has_gpu else "CPU, bfloat16" if use_bfloat16 else "CPU"
        if strategy.num_replicas_in_sync > 1:
            self.device = f"{strategy.num_replicas_in_sync} x {self.device}"
        with strategy.scope():
            self._learner = self._build("mixed_bfloat16" if use_bfloat16 else "float32")
        self._optimiser = Optimiser(self._learner.trainable_variables, self._loss, study.training, strategy)
        self._start_weights = self._adapted(start) if start else []
        self._pull = start.pull(study.classes, sampler.slide_count) if start else 0.0
        self._pull_back = tf.function(self._towards_start, autograph=False)
        self._drawing = ThreadPoolExecutor(1)
        self._next_batch: Any = None

        self.network = self._build("float32")
        self.graph = self._graph()
        self._traced_graph = self.graph.get_concrete_function()

    def set_first_weights(self) -> None:
        """Those of the model to fine-tune, or else ImageNet's in the backbone."""
        if self._start_weights:
            self._learner.set_weights(self._start_weights)
            return
        if self.study.network.weights:
            parts = [self._learner.backbone, getattr(self._learner, "tail", None)]
            load_timm_weights([part for part in parts if part], self.study.network.weights)
        for variable in self._learner.weights:
            if "rpn-scores/bias" in variable.name:
                variable.assign(tf.fill(variable.shape, OBJECT_PRIOR_LOGIT))

    def learn(self, learning_rate: float) -> float:
        """One step, while the next batch is drawn. Returns the loss."""
        batch, drawing = self._next_batch or self.sampler.batch(), self._drawing.submit(self.sampler.batch)
        loss, findings = self._optimiser.step(self._as_arrays(batch), learning_rate)
        if self._pull:
            self._pull_back(tf.constant(self._pull * learning_rate / self.study.training.learning_rate, tf.float32))
        self._next_batch = drawing.result()
        self._note(batch, findings)
        return loss

    def sample_images(self) -> np.ndarray:
        return np.asarray(self._as_arrays(self.sampler.batch()).images_rgb)

    def update_network(self) -> None:
        self.network.set_weights(self.weights())

    def weights(self) -> list[np.ndarray]:
        return list(self._learner.get_weights())

    def state(self) -> list[np.ndarray]:
        """All that is needed to go on training."""
        return [variable.numpy() for variable in self._variables()]

    def restore(self, state: list[np.ndarray]) -> None:
        for variable, value in zip(self._variables(), state, strict=True):
            variable.assign(value)

    def _adapted(self, start: Start) -> list[np.ndarray]:
        classes = start.card.study.classes, self.study.classes
        return [
            for_classes(learnt, variable.numpy(), *classes) if "detection-scores" in variable.name else learnt
            for variable, learnt in zip(self._learner.weights, start.weights, strict=True)
        ]

    def _towards_start(self, share: tf.Tensor) -> None:
        pairs = zip(self._learner.weights, self._start_weights, strict=True)
        for variable, first in [pair for pair in pairs if pair[0].trainable][FIRST_LAYERS:]:
            variable.assign_add(share * (first.astype(np.float32) - variable))

    def _variables(self) -> list[tf.Variable]:
        return [*self._learner.weights, *self._optimiser.variables]

    def _as_arrays(self, batch: Any) -> Any:
        return batch

    def _note(self, batch: Any, findings: list[np.ndarray]) -> None:  # noqa: B027
        """Tell the sampler what the loss has found."""

    @abstractmethod
    def predict(self, rgb: np.ndarray) -> Any: ...

    @abstractmethod
    def _build(self, precision: str) -> tf_keras.Model: ...

    @abstractmethod
    def _graph(self) -> tf.types.experimental.PolymorphicFunction: ...

    @abstractmethod
    def _loss(self, arrays: Any) -> tuple[tf.Tensor, ...]:
        """The loss, then any findings."""


class DetectorTrainer(Trainer):
    study: BoxStudy
    sampler: CropSampler

    def predict(self, rgb: np.ndarray) -> Boxes:
        return Boxes.of(**{name: value.numpy() for name, value in self._traced_graph(tf.constant(rgb)).items()})

    def _build(self, precision: str) -> tf_keras.Model:
        return build_detector(self.study, precision)

    def _graph(self) -> tf.types.experimental.PolymorphicFunction:
        return detection_graph(self.network, self.study)

    def _loss(self, arrays: Batch) -> tuple[tf.Tensor, ...]:
        return detector_loss(self._learner, self.study, arrays)

    def _as_arrays(self, batch: list[Crop]) -> Batch:
        return Batch.of(batch)

    def _note(self, batch: list[Crop], findings: list[np.ndarray]) -> None:
        self.sampler.note_mistakes(batch, *findings)


class UNetTrainer(Trainer):
    study: MaskStudy

    def predict(self, rgb: np.ndarray) -> np.ndarray:
        return np.asarray(self._traced_graph(tf.constant(rgb))["probability"])

    def _build(self, precision: str) -> tf_keras.Model:
        return build_unet(self.study, precision)

    def _graph(self) -> tf.types.experimental.PolymorphicFunction:
        return segmentation_graph(self.network)

    def _loss(self, arrays: Patches) -> tuple[tf.Tensor, ...]:
        return (unet_loss(self._learner, arrays, not self.study.training.frozen_norm),)
