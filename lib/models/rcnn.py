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
from .backbones import build_backbone
from .inception import build_inception_tail
from .layers import RGB_IMAGE

POOLED_SIDES = {"light": 5, "dense": 7, "backbone": 17}  # by kind of head
BOX_CODE_WEIGHTS = [[10.0, 10.0, 5.0, 5.0], [20.0, 20.0, 10.0, 10.0], [30.0, 30.0, 15.0, 15.0]]  # by head
MIN_OBJECTNESS = 0.01
MIN_SCORE = 0.02
NO_LIMIT = 2**31 - 1
LEVEL_4_SIDE_PX = 224  # of a box that the dense head pools from level 4 (Lin et al. 2017)


def build_detector(study: BoxStudy, precision: str = "float32") -> tf_keras.Model:
    """An untrained detector. `precision` is the Keras policy of its trunk, where nearly all the work is."""
    network, sampled = study.network, study.training.sampled_proposals
    channels, proposals = network.channels, max(network.proposals, sampled * 3 // 2)
    head = {
        "light": {"num_convs": 1, "num_fcs": 1, "fc_dims": 2 * channels},
        "dense": {"num_convs": 0, "num_fcs": 2, "fc_dims": 4 * channels},
        "backbone": {"num_convs": 0, "num_fcs": 0},
    }[network.head]
    config = maskrcnn.MaskRCNN(
        num_classes=len(study.classes) + 1,
        min_level=network.levels[0],
        max_level=network.levels[1],
        include_mask=False,
        anchor=maskrcnn.Anchor(num_scales=len(network.anchor_scales), aspect_ratios=list(network.anchor_aspects)),
        rpn_head=maskrcnn.RPNHead(num_filters=channels),
        roi_generator=maskrcnn.ROIGenerator(
            pre_nms_top_k=max(100, proposals), num_proposals=proposals, use_batched_nms=True
        ),
        roi_sampler=maskrcnn.ROISampler(
            num_sampled_rois=sampled,
            foreground_fraction=0.4 if network.head == "light" else 0.25,
            cascade_iou_thresholds=list(network.cascade_ious),
        ),
        detection_head=maskrcnn.DetectionHead(num_filters=channels, class_agnostic_bbox_pred=True, **head),
    )
    config.norm_activation.override({"use_sync_bn": False, "norm_momentum": 0.95})
    tf_keras.mixed_precision.set_global_policy(precision)
    backbone, tail = build_backbone(network.backbone, network.levels[1]), None
    if network.head == "backbone":
        tail, pyramid = build_inception_tail(), tf_keras.layers.Lambda(lambda features: features, dtype="float32")
    else:
        pyramid = FPN(backbone.output_specs, *network.levels, channels, use_keras_layer=True, norm_momentum=0.95)
    tf_keras.mixed_precision.set_global_policy("float32")
    image_spec = tf_keras.layers.InputSpec(shape=backbone.input_shape)
    detector = factory.build_maskrcnn(image_spec, config, backbone=backbone, decoder=pyramid)
    detector.tail, side = tail, POOLED_SIDES[network.head]
    for each in detector.detection_head:
        each(tf.zeros((1, 1, *(tail.output_shape[1:] if tail else (side, side, channels)))))
    detector.built = True
    return detector


def first_stage(
    detector: tf_keras.Model, images_rgb: tf.Tensor, training: bool
) -> tuple[dict[str, tf.Tensor], dict[str, tf.Tensor], dict[str, tf.Tensor]]:
    """By level: the features, and each anchor's objectness logit and box code."""
    if "5" in detector.backbone.output_specs:  # the pyramid doubles that level, so the sides must halve five times
        height, width = tf.unstack(tf.shape(images_rgb)[1:3])
        padded_shape = [side and -(-side // 32) * 32 for side in images_rgb.shape[1:3]]
        images_rgb = tf.pad(
            tf.cast(images_rgb, tf.float32), [[0, 0], [0, height % 32], [0, width % 32], [0, 0]], constant_values=255
        )
        images_rgb.set_shape([None, *padded_shape, 3])
    features = detector.backbone(detector.backbone.prepare(images_rgb), training=training)
    features = {
        level: tf.cast(each, tf.float32) for level, each in detector.decoder(features, training=training).items()
    }
    logits, codes = detector.rpn_head(features, training=training)
    return features, logits, codes


def second_stage(
    detector: tf_keras.Model,
    study: BoxStudy,
    features: Mapping[str, tf.Tensor],
    proposals: tf.Tensor,
    head: int,
    training: bool,
) -> tuple[tf.Tensor, tf.Tensor]:
    """One head's class logits and box codes, (images x proposals, 1, ...), for (images, proposals, 4) boxes."""
    side, levels = POOLED_SIDES[study.network.head], [int(level) for level in features if int(level) <= 5]
    by_level = [_pool(features[str(level)], proposals / 2**level, side) for level in levels]
    if study.network.head == "dense":  # each box from the one level that suits its size; otherwise from all
        areas = tf.reshape((proposals[..., 2] - proposals[..., 0]) * (proposals[..., 3] - proposals[..., 1]), [-1])
        suited = tf.floor(4 + tf.math.log(tf.maximum(areas, 1.0) / LEVEL_4_SIDE_PX**2) / np.log(4).item())
        suited = tf.reshape(tf.clip_by_value(suited, min(levels), max(levels)), (-1, 1, 1, 1))
        by_level = [
            each * tf.cast(tf.equal(suited, level), tf.float32) for level, each in zip(levels, by_level, strict=True)
        ]
    pooled = tf.add_n(by_level)
    if detector.tail:
        pooled = tf.cast(detector.tail(pooled, training=training), tf.float32)
    return detector.detection_head[head](tf.reshape(pooled, (-1, 1, *pooled.shape[1:])), training=training)


def anchor_grid(study: BoxStudy, logits: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """By level, (rows, columns, anchors x 4): the Garden's anchors, for a size that is not known beforehand."""
    network, grids = study.network, {}
    # Height and width on the finest level; they double from level to level.
    sizes_px = np.array(
        [
            (scale / aspect**0.5, scale * aspect**0.5)
            for scale in network.anchor_scales
            for aspect in network.anchor_aspects
        ]
    ) * (network.anchor_um / study.mpp)
    for level, level_logits in logits.items():
        stride = 2 ** int(level)
        ys, xs = ((tf.cast(tf.range(tf.shape(level_logits)[axis]), tf.float32) + 0.5) * stride for axis in (1, 2))
        offsets = (np.hstack([-sizes_px, sizes_px]) / 2 * stride / 2 ** network.levels[0]).ravel().astype(np.float32)
        is_y = np.tile([1, 0], 2 * len(sizes_px)).astype(np.float32)
        grids[level] = ys[:, None, None] * is_y + xs[None, :, None] * (1 - is_y) + offsets
    return grids


def flatten_levels(by_level: Mapping[str, tf.Tensor], image_count: int, width: int) -> tf.Tensor:
    """(images, anchors of all levels, width)."""
    return tf.concat([tf.reshape(by_level[level], (image_count, -1, width)) for level in sorted(by_level)], axis=1)


def detection_graph(detector: tf_keras.Model, study: BoxStudy) -> tf.types.experimental.PolymorphicFunction:
    """RGB with sides in multiples of 16, to `xyxy`, `classes` and `scores`.

    The Garden's own forward pass wants one image size and returns a fixed number of boxes. This one runs the
    same layers on windows shrunk to their tissue, and keeps every box, or those of the best `network.proposals`.
    """
    limit = study.network.proposals

    @tf.function(input_signature=[RGB_IMAGE], autograph=False)
    def detect(rgb: tf.Tensor) -> dict[str, tf.Tensor]:
        features, logits, codes = first_stage(detector, rgb[None], training=False)
        objectness = tf.sigmoid(tf.reshape(flatten_levels(logits, 1, 1), [-1]))
        anchors = flatten_levels(anchor_grid(study, logits), 1, 4)[0]
        if limit:
            likely = tf.math.top_k(objectness, tf.minimum(20 * limit, tf.size(objectness))).indices
        else:  # the best anchor always goes on, so that no later layer meets an empty tensor
            likely = tf.where(objectness >= tf.minimum(MIN_OBJECTNESS, tf.reduce_max(objectness)))[:, 0]
        proposals = box_ops.decode_boxes(tf.gather(flatten_levels(codes, 1, 4)[0], likely), tf.gather(anchors, likely))
        extent = tf.cast(tf.tile(tf.shape(rgb)[:2], [2]), tf.float32)
        proposals, objectness = tf.minimum(tf.maximum(proposals, 0.0), extent), tf.gather(objectness, likely)
        distinct = tf.image.non_max_suppression(proposals, objectness, limit or NO_LIMIT, 0.7 if limit else 0.6, 0.0)
        proposals, objectness = tf.gather(proposals, distinct), tf.gather(objectness, distinct)

        # In a cascade each head refines the last one's boxes, and all vote on the class.
        boxes, votes = proposals, []
        for head in range(len(detector.detection_head)):
            class_logits, box_codes = second_stage(detector, study, features, boxes[None], head, training=False)
            boxes = box_ops.decode_boxes(box_codes[:, 0], boxes, BOX_CODE_WEIGHTS[head])
            boxes = tf.minimum(tf.maximum(boxes, 0.0), extent)
            votes.append(tf.nn.softmax(class_logits[:, 0])[:, 1:])
        probabilities = tf.add_n(votes) / len(votes)
        classes = tf.argmax(probabilities, axis=1, output_type=tf.int32)
        scores = tf.reduce_max(probabilities, axis=1)
        if not limit:  # the two stages make different mistakes, so both have a say
            scores = tf.sqrt(scores * objectness)
        kept = tf.image.non_max_suppression(boxes, scores, NO_LIMIT, 0.3, MIN_SCORE)
        xyxy = tf.gather(boxes, [1, 0, 3, 2], axis=1)
        return {"xyxy": tf.gather(xyxy, kept), "classes": tf.gather(classes, kept), "scores": tf.gather(scores, kept)}

    return detect


def _pool(feature: tf.Tensor, boxes: tf.Tensor, side: int) -> tf.Tensor:
    """RoIAlign: a square of bilinear samples from each box, given in the feature map's cells."""
    image_count, rows, columns = tf.unstack(tf.shape(feature)[:3])
    channels = feature.shape[3]
    steps = (np.arange(side, dtype=np.float32) + 0.5) / side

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
    return tf.reshape(tf.add_n(samples), (-1, side, side, channels))
