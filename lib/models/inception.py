"""Inception-ResNet-v2 (Szegedy et al. 2017), cut in two as TensorFlow's Object Detection API cuts it."""

import tensorflow as tf
import tf_keras
from tf_keras import layers

from .layers import norm

# The first layers do not pad. With this margin, cell i of the features is centred on pixels 16 i to 16 i + 15.
MARGIN_PX = (13, 14)

# A branch is a list of convolutions: channels, kernel size, and a stride of 2 if there is one.
MIXED_5B = [[(96, 1)], [(48, 1), (64, 5)], [(64, 1), (96, 3), (96, 3)]]
BLOCK_35 = [[(32, 1)], [(32, 1), (32, 3)], [(32, 1), (48, 3), (64, 3)]]
MIXED_6A = [[(384, 3, 2)], [(256, 1), (256, 3), (384, 3, 2)]]
BLOCK_17 = [[(192, 1)], [(128, 1), (160, (1, 7)), (192, (7, 1))]]
MIXED_7A = [[(256, 1), (384, 3, 2)], [(256, 1), (288, 3, 2)], [(256, 1), (288, 3), (320, 3, 2)]]
BLOCK_8 = [[(192, 1)], [(192, 1), (224, (1, 3)), (256, (3, 1))]]


def build_inception() -> tf_keras.Model:
    """The network up to stride 16. Its features are those of level 4."""
    images = tf_keras.Input((None, None, 3))
    x = _conv(layers.ZeroPadding2D([MARGIN_PX] * 2)(images), "conv2d_1a", 32, 3, 2)
    x = _conv(_conv(x, "conv2d_2a", 32, 3, is_padded=False), "conv2d_2b", 64, 3)
    x = _conv(_conv(layers.MaxPool2D(3, 2)(x), "conv2d_3b", 80, 1), "conv2d_4a", 192, 3, is_padded=False)
    x = layers.MaxPool2D(3, 2)(x)
    averaged = _conv(layers.AveragePooling2D(3, 1, "same")(x), "mixed_5b.branch3.1", 64, 1)
    x = layers.Concatenate()([*_branches(x, "mixed_5b", MIXED_5B), averaged])
    for block in range(10):
        x = layers.ReLU()(_residual(x, f"repeat.{block}", BLOCK_35, 0.17))
    x = layers.Concatenate()([*_branches(x, "mixed_6a", MIXED_6A), layers.MaxPool2D(3, 2)(x)])
    for block in range(20):
        x = layers.ReLU()(_residual(x, f"repeat_1.{block}", BLOCK_17, 0.1))
    inception = tf_keras.Model(images, {"4": x}, name="inception")
    inception.prepare = lambda images_rgb: tf.cast(images_rgb, tf.float32) / 127.5 - 1
    return inception


def build_inception_tail() -> tf_keras.Model:
    """The rest of the network, which sums up the pooled features of one proposal in a single cell."""
    pooled = tf_keras.Input((None, None, 1088))
    x = layers.Concatenate()([*_branches(pooled, "mixed_7a", MIXED_7A), layers.MaxPool2D(3, 2)(pooled)])
    for block in range(9):
        x = layers.ReLU()(_residual(x, f"repeat_2.{block}", BLOCK_8, 0.2))
    x = _conv(_residual(x, "block8", BLOCK_8, 1.0), "conv2d_7b", 1536, 1)
    return tf_keras.Model(pooled, layers.GlobalAveragePooling2D(keepdims=True)(x), name="inception_tail")


def _residual(x: tf.Tensor, name: str, branches: list, scale: float) -> tf.Tensor:
    joined = layers.Concatenate()(_branches(x, name, branches))
    return x + layers.Rescaling(scale)(layers.Conv2D(x.shape[-1], 1, name=f"{name}.conv2d")(joined))


def _branches(x: tf.Tensor, name: str, branches: list) -> list[tf.Tensor]:
    ends = []
    for number, branch in enumerate(branches):
        y = x
        for index, conv in enumerate(branch):
            y = _conv(y, f"{name}.branch{number}" + (f".{index}" if len(branch) > 1 else ""), *conv)
        ends.append(y)
    return ends


def _conv(x: tf.Tensor, name: str, channels: int, size: object, stride: int = 1, is_padded: bool = True) -> tf.Tensor:
    padding = "same" if is_padded and stride == 1 else "valid"
    x = layers.Conv2D(channels, size, stride, padding, use_bias=False, name=f"{name}.conv")(x)
    return layers.ReLU()(norm(x, f"{name}.bn", epsilon=1e-3))
