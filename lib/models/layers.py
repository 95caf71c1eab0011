"""The layers that all backbones share, named and padded as timm's are so that its weights load unchanged."""

import tensorflow as tf
import tf_keras

RGB_IMAGE = tf.TensorSpec((None, None, 3), tf.uint8, name="rgb")
# One mean and spread for all channels: ImageNet's three differ little, and cost a sixth of detection's time.
IMAGENET_MEAN, IMAGENET_STD = 114.5, 57.6


class GroupedConv2D(tf_keras.layers.Conv2D):
    """Keras hands grouped convolutions to XLA, whose gradient on a processor is a hundred times as slow."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.convolution_op(inputs, self.kernel)


def stacked_pixels(images_rgb: tf.Tensor, mean: object = IMAGENET_MEAN, std: object = IMAGENET_STD) -> tf.Tensor:
    """8-bit RGB in the range that ImageNet weights expect, with each 2 x 2 pixels stacked into 12 channels.

    Processors are slow at convolving three channels. Stacked, the same first layer takes half the time.
    """
    count, height, width = tf.unstack(tf.shape(images_rgb)[:3])
    squares = tf.transpose(tf.reshape(images_rgb, (-1, 2, width // 2, 6)), (0, 2, 1, 3))
    return (tf.cast(tf.reshape(squares, (count, height // 2, width // 2, 12)), tf.float32) - mean) / std


def conv_norm(
    x: tf.Tensor, channels: int, size: int, stride: int, conv_name: str, norm_name: str, groups: int = 1
) -> tf.Tensor:
    # At stride 2 Keras pads one side more than the other; PyTorch, and so the weights, pad evenly.
    if stride > 1 and size > 1:
        x = tf_keras.layers.ZeroPadding2D(size // 2)(x)
    conv, padding = GroupedConv2D if groups > 1 else tf_keras.layers.Conv2D, "same" if stride == 1 else "valid"
    return norm(conv(channels, size, stride, padding, groups=groups, use_bias=False, name=conv_name)(x), norm_name)


def norm(x: tf.Tensor, name: str, epsilon: float = 1e-5) -> tf.Tensor:
    return tf_keras.layers.BatchNormalization(momentum=0.95, epsilon=epsilon, name=name)(x)
