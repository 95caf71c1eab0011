"""A U-Net (Ronneberger et al. 2015) on a ResNet or on its own plain encoder, and its loss."""

import tensorflow as tf
import tf_keras
from tf_keras import layers

from ..patches import Patches
from ..study import MaskStudy
from .backbones import build_backbone
from .layers import RGB_IMAGE, conv_norm, stacked_pixels


def build_unet(study: MaskStudy, precision: str = "float32") -> tf_keras.Model:
    """From `stacked_pixels` to logits of the image's size. Its `backbone` is the encoder."""
    channels, is_plain = study.network.channels, study.network.backbone == "plain"
    tf_keras.mixed_precision.set_global_policy(precision)
    backbone = _plain_encoder(channels) if is_plain else build_backbone(study.network.backbone, max_level=5)
    images = tf_keras.Input((None, None, 12))
    *skips, x = (feature for _, feature in sorted(backbone(images).items()))
    for level, skip in reversed(list(enumerate(skips))):
        x = layers.Conv2D(channels * 2**level, 1, name=f"up{level}")(x)
        x = layers.Concatenate(name=f"up{level}.join")([layers.UpSampling2D(name=f"up{level}.double")(x), skip])
        x = _two_convolutions(x, channels * 2**level, f"up{level}")
    tf_keras.mixed_precision.set_global_policy("float32")
    if is_plain:
        logits = layers.Conv2D(1, 1, name="logits")(x)
    else:
        # A ResNet's finest features are four pixels apart. Each gives 2 x 2 logits, and those are interpolated.
        logits = tf.nn.depth_to_space(layers.Conv2D(4, 3, padding="same", name="logits")(x), 2)
        logits = layers.UpSampling2D(interpolation="bilinear", name="logits.double")(logits)
    unet = tf_keras.Model(images, logits, name="unet")
    unet.backbone = backbone
    return unet


def unet_loss(unet: tf_keras.Model, batch: Patches, training: bool = True) -> tf.Tensor:
    """Cross-entropy plus Dice, the latter over the whole batch, so that a patch with no epithelium does no harm."""
    logits = unet(stacked_pixels(batch.images_rgb), training=training)[..., 0]
    losses = tf.nn.sigmoid_cross_entropy_with_logits(batch.targets, logits) * batch.weights
    found, targets = tf.sigmoid(logits) * batch.weights, batch.targets * batch.weights
    dice = (2 * tf.reduce_sum(found * batch.targets) + 1) / (tf.reduce_sum(found + targets) + 1)
    return tf.math.divide_no_nan(tf.reduce_sum(losses), tf.reduce_sum(batch.weights)) + 1 - dice


def segmentation_graph(unet: tf_keras.Model) -> tf.types.experimental.PolymorphicFunction:
    """RGB with sides in multiples of 32, to each pixel's `probability`."""

    @tf.function(input_signature=[RGB_IMAGE], autograph=False)
    def segment(rgb: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"probability": tf.sigmoid(unet(stacked_pixels(rgb[None]), training=False)[0, ..., 0])}

    return segment


def _plain_encoder(channels: int) -> tf_keras.Model:
    images = tf_keras.Input((None, None, 12))
    features = [_two_convolutions(tf.nn.depth_to_space(images, 2), channels, "down0")]
    for level in range(1, 5):
        features.append(_two_convolutions(layers.MaxPool2D()(features[-1]), channels * 2**level, f"down{level}"))
    return tf_keras.Model(images, {str(level): feature for level, feature in enumerate(features)}, name="plain")


def _two_convolutions(x: tf.Tensor, channels: int, name: str) -> tf.Tensor:
    for index in (1, 2):
        x = conv_norm(x, channels, 3, 1, f"{name}.conv{index}", f"{name}.bn{index}")
        x = layers.ReLU(name=f"{name}.relu{index}")(x)
    return x
