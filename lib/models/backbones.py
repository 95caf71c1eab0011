"""ResNets in Keras, laid out as timm's are so that its ImageNet weights load unchanged."""

from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from ..errors import InputError

# One mean and spread for all channels: ImageNet's three differ little, and cost a sixth of detection's time.
IMAGENET_MEAN, IMAGENET_STD = 114.5, 57.6
BLOCKS_PER_STAGE = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)}
RGB_IMAGE = tf.TensorSpec((None, None, 3), tf.uint8, name="rgb")


def backbone_input(images_rgb: tf.Tensor) -> tf.Tensor:
    """8-bit RGB in the range that ImageNet weights expect, with each 2 x 2 pixels stacked into 12 channels.

    Processors are slow at convolving three channels. Stacked, the same first layer takes half the time.
    """
    count, height, width = tf.unstack(tf.shape(images_rgb)[:3])
    squares = tf.transpose(tf.reshape(images_rgb, (-1, 2, width // 2, 6)), (0, 2, 1, 3))
    return (
        tf.cast(tf.reshape(squares, (count, height // 2, width // 2, 12)), tf.float32) - IMAGENET_MEAN
    ) / IMAGENET_STD


def build_resnet(name: str, max_level: int) -> tf_keras.Model:
    """A ResNet (He et al. 2016) that ends at stride 2**max_level and returns its features by level."""
    images = tf_keras.Input((None, None, 12))
    x = tf_keras.layers.Conv2D(64, 4, use_bias=False, name="conv1")(tf_keras.layers.ZeroPadding2D([(2, 1)] * 2)(images))
    x = tf_keras.layers.ReLU()(_norm(x, "bn1"))
    x = tf_keras.layers.MaxPool2D(3, 2)(tf_keras.layers.ZeroPadding2D(1)(x))
    features = {}
    for stage, block_count in enumerate(BLOCKS_PER_STAGE[name][: max_level - 1]):
        for block in range(block_count):
            stride = 2 if stage > 0 and block == 0 else 1
            x = _residual_block(x, 64 * 2**stage, stride, f"layer{stage + 1}.{block}")
        features[str(stage + 2)] = x
    resnet = tf_keras.Model(images, features, name=name)
    resnet.output_specs = {level: feature.shape for level, feature in features.items()}
    return resnet


def load_timm_weights(resnet: tf_keras.Model, source: str) -> None:
    """Load `source`: a .safetensors file, or a repository on Hugging Face."""
    try:
        weights = load_file(source if Path(source).is_file() else hf_hub_download(source, "model.safetensors"))
        for layer in resnet.layers:
            if isinstance(layer, tf_keras.layers.Conv2D):
                kernel = weights[f"{layer.name}.weight"].transpose(2, 3, 1, 0)
                layer.set_weights([_for_stacked_pixels(kernel) if layer.name == "conv1" else kernel])
            elif isinstance(layer, tf_keras.layers.BatchNormalization):
                parts = ("weight", "bias", "running_mean", "running_var")
                layer.set_weights([weights[f"{layer.name}.{part}"] for part in parts])
    except Exception as error:
        raise InputError(
            f"cannot load the backbone weights '{source}' ({type(error).__name__}): without a network, "
            "set network.weights in the study to a copy of its model.safetensors"
        ) from error


def _for_stacked_pixels(kernel: np.ndarray) -> np.ndarray:
    """A 7 x 7 kernel of stride 2 on pixels, as the 4 x 4 kernel of stride 1 that does the same on stacked ones."""
    even = np.pad(kernel, ((1, 0), (1, 0), (0, 0), (0, 0)))
    return even.reshape(4, 2, 4, 2, 3, -1).transpose(0, 2, 1, 3, 4, 5).reshape(4, 4, 12, -1)


def _residual_block(x: tf.Tensor, channels: int, stride: int, name: str) -> tf.Tensor:
    y = tf_keras.layers.ReLU()(conv_norm(x, channels, 3, stride, f"{name}.conv1", f"{name}.bn1"))
    y = conv_norm(y, channels, 3, 1, f"{name}.conv2", f"{name}.bn2")
    if stride > 1:
        x = conv_norm(x, channels, 1, stride, f"{name}.downsample.0", f"{name}.downsample.1")
    return tf_keras.layers.ReLU()(x + y)


def conv_norm(x: tf.Tensor, channels: int, size: int, stride: int, conv_name: str, norm_name: str) -> tf.Tensor:
    # At stride 2 Keras pads one side more than the other; PyTorch, and so the weights, pad evenly.
    if stride > 1 and size > 1:
        x = tf_keras.layers.ZeroPadding2D(size // 2)(x)
    padding = "same" if stride == 1 else "valid"
    x = tf_keras.layers.Conv2D(channels, size, stride, padding, use_bias=False, name=conv_name)(x)
    return _norm(x, norm_name)


def _norm(x: tf.Tensor, name: str) -> tf.Tensor:
    return tf_keras.layers.BatchNormalization(momentum=0.95, epsilon=1e-5, name=name)(x)
