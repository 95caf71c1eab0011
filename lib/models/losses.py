"""What the detector is taught by one batch of crops."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras
from official.vision.ops import box_ops

from ..crops import IGNORE_CELL_PX, Crop
from ..study import BoxStudy, Training
from .rcnn import BOX_CODE_WEIGHTS, anchor_grid, first_stage, flatten_levels, second_stage

SMOOTH_L1_WIDTH = 1 / 9


class Batch(NamedTuple):
    """Crops as arrays. Boxes and classes are padded with -1, and class 0 is background, as the Garden expects."""

    images_rgb: np.ndarray
    boxes: np.ndarray
    classes: np.ndarray
    is_ignored: np.ndarray

    @staticmethod
    def of(crops: Sequence[Crop]) -> "Batch":
        slots = 16
        while slots < max(len(crop.boxes) for crop in crops):
            slots *= 4  # each new size is traced anew
        boxes, classes = np.full((len(crops), slots, 4), -1, np.float32), np.full((len(crops), slots), -1, np.int32)
        for index, crop in enumerate(crops):
            boxes[index, : len(crop.boxes)] = crop.boxes.xyxy[:, [1, 0, 3, 2]]
            classes[index, : len(crop.boxes)] = crop.boxes.classes + 1
        images, is_ignored = np.stack([crop.rgb for crop in crops]), np.stack([crop.is_ignored for crop in crops])
        return Batch(images, boxes, classes, is_ignored)


def detector_loss(detector: tf_keras.Model, study: BoxStudy, batch: Batch) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The loss of both stages; and for each crop, the score and (x, y) of its most object-like background."""
    image_count, side = batch.images_rgb.shape[:2]
    features, logits, codes = first_stage(detector, batch.images_rgb, training=not study.training.frozen_norm)
    anchors = {level: tf.broadcast_to(grid, codes[level].shape) for level, grid in anchor_grid(study, logits).items()}
    proposal_loss, worst_scores, worst_xy = _proposal_loss(
        flatten_levels(anchors, image_count, 4),
        flatten_levels(logits, image_count, 1)[..., 0],
        flatten_levels(codes, image_count, 4),
        batch,
        study.training,
    )

    extents = tf.fill((image_count, 2), float(side))
    proposals, _ = detector.roi_generator(codes, logits, anchors, extents, training=True)
    head_losses = []
    for head in range(len(detector.detection_head)):
        head_loss, proposals = _head_loss(detector, study, features, tf.stop_gradient(proposals), head, batch)
        head_losses.append(head_loss / 2**head)
    return proposal_loss + tf.add_n(head_losses), worst_scores, worst_xy


def _head_loss(
    detector: tf_keras.Model,
    study: BoxStudy,
    features: dict[str, tf.Tensor],
    proposals: tf.Tensor,
    head: int,
    batch: Batch,
) -> tuple[tf.Tensor, tf.Tensor]:
    """One head's loss, and its refined boxes: the next head's proposals."""
    proposals, boxes, classes, _ = detector.roi_sampler[head](proposals, batch.boxes, batch.classes)
    class_logits, box_codes = second_stage(detector, study, features, proposals, head, not study.training.frozen_norm)
    is_object = classes > 0
    counts = tf.cast(is_object | ~_is_ignored(proposals, batch), tf.float32)
    class_losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
        tf.maximum(classes, 0), tf.reshape(class_logits, (*classes.shape, -1))
    )
    class_loss = tf.math.divide_no_nan(tf.reduce_sum(class_losses * counts), tf.reduce_sum(counts))
    box_codes = tf.reshape(box_codes, boxes.shape) / BOX_CODE_WEIGHTS[head]
    refined = tf.clip_by_value(box_ops.decode_boxes(box_codes, proposals), 0.0, float(batch.images_rgb.shape[1]))
    return 2 * class_loss + _box_loss(box_codes, proposals, boxes, is_object, study.training), refined


def _proposal_loss(
    anchors: tf.Tensor, logits: tf.Tensor, codes: tf.Tensor, batch: Batch, training: Training
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """By default every anchor counts: most random samples would miss the few vessels that look like objects."""
    background_iou, object_iou = training.anchor_ious  # anchors in between are left out
    overlaps = box_ops.bbox_overlap(anchors, batch.boxes)
    best_overlap = tf.reduce_max(overlaps, axis=2)
    is_nearest = (overlaps >= tf.reduce_max(overlaps, axis=1, keepdims=True)) & (overlaps > 0)
    is_object = (best_overlap >= object_iou) | tf.reduce_any(is_nearest, axis=2)
    is_background = (best_overlap < background_iou) & ~is_object & ~_is_ignored(anchors, batch)
    if training.sampled_anchors:
        is_object = _sample_of(is_object, training.sampled_anchors // 2)
        is_background = _sample_of(is_background, training.sampled_anchors - _count(is_object))

    targets = tf.cast(is_object, tf.float32)
    losses = tf.nn.sigmoid_cross_entropy_with_logits(targets, logits) * tf.cast(is_object | is_background, tf.float32)
    counted = _count(is_object | is_background if training.sampled_anchors else is_object)
    divisor = tf.cast(tf.maximum(tf.reduce_sum(counted), logits.shape[0]), tf.float32)
    boxes = tf.gather(batch.boxes, tf.argmax(overlaps, axis=2), batch_dims=1)

    far_from_objects = tf.sigmoid(logits) * tf.cast(is_background & (best_overlap < 0.05), tf.float32)
    worst = tf.gather(anchors, tf.argmax(far_from_objects, axis=1), batch_dims=1)
    box_loss = _box_loss(codes, anchors, boxes, is_object, training)
    if training.sampled_anchors:  # over the same anchors as the scores, or it would outweigh them a hundredfold
        box_loss *= tf.cast(tf.reduce_sum(_count(is_object)), tf.float32) / divisor
    return (
        tf.reduce_sum(losses) / divisor + box_loss,
        tf.reduce_max(far_from_objects, axis=1),
        _centres_yx(worst)[:, ::-1],
    )


def _box_loss(
    codes: tf.Tensor, references: tf.Tensor, boxes: tf.Tensor, is_object: tf.Tensor, training: Training
) -> tf.Tensor:
    """Mean distance of the box codes, over objects alone."""
    targets = box_ops.encode_boxes(tf.boolean_mask(boxes, is_object), tf.boolean_mask(references, is_object))
    errors = tf.abs(tf.boolean_mask(codes, is_object) - targets)
    if training.box_loss == "smooth l1":
        errors = tf.where(errors < SMOOTH_L1_WIDTH, errors**2 / (2 * SMOOTH_L1_WIDTH), errors - SMOOTH_L1_WIDTH / 2)
    distances = tf.reduce_sum(errors, axis=1)
    return tf.math.divide_no_nan(tf.reduce_sum(distances), tf.cast(tf.size(distances), tf.float32))


def _sample_of(is_candidate: tf.Tensor, counts: tf.Tensor | int) -> tf.Tensor:
    """In each row, at most so many of the true ones, at random."""
    lots = tf.random.uniform(is_candidate.shape) - tf.cast(is_candidate, tf.float32)
    return is_candidate & (tf.argsort(tf.argsort(lots)) < counts)


def _count(is_true: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(is_true, tf.int32), axis=1, keepdims=True)


def _is_ignored(boxes: tf.Tensor, batch: Batch) -> tf.Tensor:
    cells = tf.clip_by_value(tf.cast(_centres_yx(boxes) / IGNORE_CELL_PX, tf.int32), 0, batch.is_ignored.shape[1] - 1)
    return tf.gather_nd(batch.is_ignored, cells, batch_dims=1)


def _centres_yx(boxes: tf.Tensor) -> tf.Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2
