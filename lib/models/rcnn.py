"""The Model Garden's Faster R-CNN (Ren et al. 2015) or Cascade R-CNN (Cai and Vasconcelos 2018), on any image size.

As in the Garden, boxes inside this package are (y0, x0, y1, x1).
"""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf
import tf_keras
from official.vision.configs import maskrcnn
from official.vision.modeling import factory
from official.vision.modeling.decoders.fpn import FPN
from official.vision.ops import box_ops

from ..study import BoxStudy
from .backbones import RGB_IMAGE, backbone_input, build_resnet

LEVELS = (3, 4)  # strides 8 and 16
ANCHORS_PER_CELL = 2
POOLED_SIDE = 5
BOX_CODE_WEIGHTS = [[10.0, 10.0, 5.0, 5.0], [20.0, 20.0, 10.0, 10.0], [30.0, 30.0, 15.0, 15.0]]  # by head
MIN_OBJECTNESS = 0.01
MIN_SCORE = 0.02
NO_LIMIT = 2**31 - 1


def build_detector(study: BoxStudy, precision: str = "float32") -> tf_keras.Model:
    """An untrained detector. `precision` is the Keras policy of its trunk, where nearly all the work is."""
    channels = study.network.channels
    config = maskrcnn.MaskRCNN(
        num_classes=len(study.classes) + 1,
        min_level=LEVELS[0],
        max_level=LEVELS[-1],
        include_mask=False,
        anchor=maskrcnn.Anchor(num_scales=ANCHORS_PER_CELL, aspect_ratios=[1.0], anchor_size=_anchor_strides(study)),
        rpn_head=maskrcnn.RPNHead(num_filters=channels),
        roi_generator=maskrcnn.ROIGenerator(pre_nms_top_k=100, num_proposals=24, use_batched_nms=True),
        roi_sampler=maskrcnn.ROISampler(
            num_sampled_rois=16, foreground_fraction=0.4, cascade_iou_thresholds=list(study.network.cascade_ious)
        ),
        detection_head=maskrcnn.DetectionHead(
            num_convs=1, num_filters=channels, fc_dims=2 * channels, class_agnostic_bbox_pred=True
        ),
    )
    config.norm_activation.override({"use_sync_bn": False, "norm_momentum": 0.95})
    tf_keras.mixed_precision.set_global_policy(precision)
    backbone = build_resnet(study.network.backbone, LEVELS[-1])
    pyramid = FPN(backbone.output_specs, *LEVELS, channels, use_keras_layer=True, norm_momentum=0.95)
    tf_keras.mixed_precision.set_global_policy("float32")
    image_spec = tf_keras.layers.InputSpec(shape=backbone.input_shape)
    detector = factory.build_maskrcnn(image_spec, config, backbone=backbone, decoder=pyramid)
    for head in detector.detection_head:
        head(tf.zeros((1, 1, POOLED_SIDE, POOLED_SIDE, channels)))
    detector.built = True
    return detector


def first_stage(
    detector: tf_keras.Model, images_rgb: tf.Tensor, training: bool
) -> tuple[dict[str, tf.Tensor], dict[str, tf.Tensor], dict[str, tf.Tensor]]:
    """By level: the features, and each anchor's objectness logit and box code."""
    features = detector.decoder(detector.backbone(backbone_input(images_rgb), training=training), training=training)
    features = {level: tf.cast(feature, tf.float32) for level, feature in features.items()}
    logits, codes = detector.rpn_head(features, training=training)
    return features, logits, codes


def second_stage(
    detector: tf_keras.Model, features: Mapping[str, tf.Tensor], proposals: tf.Tensor, head: int, training: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """One head's class logits and box codes, (images x proposals, 1, ...), for (images, proposals, 4) boxes."""
    pooled = tf.add_n([_pool(feature, proposals / 2 ** int(level)) for level, feature in features.items()])
    return detector.detection_head[head](pooled, training=training)


def anchor_grid(study: BoxStudy, logits: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """By level, (rows, columns, anchors x 4): the Garden's anchors, for a size that is not known beforehand."""
    grids = {}
    for level, level_logits in logits.items():
        stride = 2 ** int(level)
        ys, xs = ((tf.cast(tf.range(tf.shape(level_logits)[axis]), tf.float32) + 0.5) * stride for axis in (1, 2))
        sides = _anchor_strides(study) * stride * 2 ** (np.arange(ANCHORS_PER_CELL) / ANCHORS_PER_CELL)
        offsets = np.outer(sides / 2, [-1, -1, 1, 1]).ravel().astype(np.float32)
        is_y = np.tile([1, 0], 2 * ANCHORS_PER_CELL).astype(np.float32)
        grids[level] = ys[:, None, None] * is_y + xs[None, :, None] * (1 - is_y) + offsets
    return grids


def flatten_levels(by_level: Mapping[str, tf.Tensor], image_count: int, width: int) -> tf.Tensor:
    """(images, anchors of all levels, width)."""
    return tf.concat([tf.reshape(by_level[level], (image_count, -1, width)) for level in sorted(by_level)], axis=1)


def detection_graph(detector: tf_keras.Model, study: BoxStudy) -> tf.types.experimental.PolymorphicFunction:
    """RGB with sides in multiples of 16, to `xyxy`, `classes` and `scores`.

    The Garden's own forward pass wants one image size and returns a fixed number of boxes. This one runs the
    same layers on windows shrunk to their tissue, and keeps every box.
    """

    @tf.function(input_signature=[RGB_IMAGE], autograph=False)
    def detect(rgb: tf.Tensor) -> dict[str, tf.Tensor]:
        features, logits, codes = first_stage(detector, rgb[None], training=False)
        objectness = tf.sigmoid(tf.reshape(flatten_levels(logits, 1, 1), [-1]))
        anchors = flatten_levels(anchor_grid(study, logits), 1, 4)[0]
        # The best anchor always goes on, so that no later layer meets an empty tensor.
        likely = tf.where(objectness >= tf.minimum(MIN_OBJECTNESS, tf.reduce_max(objectness)))[:, 0]
        proposals = box_ops.decode_boxes(tf.gather(flatten_levels(codes, 1, 4)[0], likely), tf.gather(anchors, likely))
        extent = tf.cast(tf.tile(tf.shape(rgb)[:2], [2]), tf.float32)
        proposals, objectness = tf.minimum(tf.maximum(proposals, 0.0), extent), tf.gather(objectness, likely)
        distinct = tf.image.non_max_suppression(proposals, objectness, NO_LIMIT, 0.6, 0.0)
        proposals, objectness = tf.gather(proposals, distinct), tf.gather(objectness, distinct)

        # In a cascade each head refines the last one's boxes, and all vote on the class.
        boxes, votes = proposals, []
        for head in range(len(detector.detection_head)):
            class_logits, box_codes = second_stage(detector, features, boxes[None], head, training=False)
            boxes = box_ops.decode_boxes(box_codes[:, 0], boxes, BOX_CODE_WEIGHTS[head])
            boxes = tf.minimum(tf.maximum(boxes, 0.0), extent)
            votes.append(tf.nn.softmax(class_logits[:, 0])[:, 1:])
        probabilities = tf.add_n(votes) / len(votes)
        classes = tf.argmax(probabilities, axis=1, output_type=tf.int32)
        # The two stages make different mistakes, so both have a say.
        scores = tf.sqrt(tf.reduce_max(probabilities, axis=1) * objectness)
        kept = tf.image.non_max_suppression(boxes, scores, NO_LIMIT, 0.3, MIN_SCORE)
        xyxy = tf.gather(boxes, [1, 0, 3, 2], axis=1)
        return {"xyxy": tf.gather(xyxy, kept), "classes": tf.gather(classes, kept), "scores": tf.gather(scores, kept)}

    return detect


def _anchor_strides(study: BoxStudy) -> float:
    """The smallest anchor's side, in strides of the finest level."""
    return study.network.anchor_um / study.mpp / 2 ** LEVELS[0]


def _pool(feature: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    """RoIAlign: a square of bilinear samples from each box, given in the feature map's cells."""
    image_count, rows, columns = tf.unstack(tf.shape(feature)[:3])
    channels = feature.shape[3]
    steps = (np.arange(POOLED_SIDE, dtype=np.float32) + 0.5) / POOLED_SIDE

    def neighbours(axis: int, cell_count: tf.Tensor) -> list[tuple[tf.Tensor, tf.Tensor]]:
        start, end = boxes[..., axis : axis + 1], boxes[..., axis + 2 : axis + 3]
        at = tf.minimum(tf.maximum(start + (end - start) * steps - 0.5, 0.0), tf.cast(cell_count - 1, tf.float32))
        below, weight = tf.cast(at, tf.int32), at - tf.floor(at)
        return [(below, 1 - weight), (tf.minimum(below + 1, cell_count - 1), weight)]

    cells = tf.reshape(feature, (-1, channels))
    first_cell = tf.range(image_count)[:, None, None, None] * rows * columns
    samples = [
        tf.gather(cells, first_cell + y[..., :, None] * columns + x[..., None, :])
        * (y_weight[..., :, None] * x_weight[..., None, :])[..., None]
        for y, y_weight in neighbours(0, rows)
        for x, x_weight in neighbours(1, columns)
    ]
    return tf.reshape(tf.add_n(samples), (-1, 1, POOLED_SIDE, POOLED_SIDE, channels))
