"""ResNets (He et al. 2016) and ResNeXts of 32 groups (Xie et al. 2017)."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import tensorflow as tf
import tf_keras
from tf_keras import layers

from .layers import conv_norm, norm, stacked_pixels

BLOCKS_PER_STAGE = {
    "resnet18": (2, 2, 2, 2),
    "resnet18_slim": (2, 2, 2, 2),  # each block has half the channels between its two convolutions
    "resnet34": (3, 4, 6, 3),
    "resnext50": (3, 4, 6, 3),
    "resnext101": (3, 4, 23, 3),
}
CHANNEL_MEANS, CHANNEL_STDS = (123.675, 116.28, 103.53) * 4, (58.395, 57.12, 57.375) * 4


def build_resnet(name: str, max_level: int) -> tf_keras.Model:
    """It ends at stride 2**max_level, or at 32, and returns its features by level."""
    is_resnext = name.startswith("resnext")
    branch = _grouped_branch if is_resnext else partial(_plain_branch, is_slim=name.endswith("_slim"))
    images = tf_keras.Input((None, None, 12))
    x = layers.Conv2D(64, 4, use_bias=False, name="conv1")(layers.ZeroPadding2D([(2, 1)] * 2)(images))
    x = layers.ReLU()(norm(x, "bn1"))
    x = layers.MaxPool2D(3, 2)(layers.ZeroPadding2D(1)(x))
    features = {}
    for stage, block_count in enumerate(BLOCKS_PER_STAGE[name][: max_level - 1]):
        for block in range(block_count):
            stride, prefix = 2 if stage > 0 and block == 0 else 1, f"layer{stage + 1}.{block}"
            y = branch(x, 64 * 2**stage, stride, prefix)
            if y.shape[-1] != x.shape[-1]:
                x = conv_norm(x, y.shape[-1], 1, stride, f"{prefix}.downsample.0", f"{prefix}.downsample.1")
            x = layers.ReLU()(x + y)
        features[str(stage + 2)] = x
    resnet = tf_keras.Model(images, features, name=name)
    resnet.prepare = partial(stacked_pixels, mean=CHANNEL_MEANS, std=CHANNEL_STDS) if is_resnext else stacked_pixels
    return resnet


def for_stacked_pixels(kernel: np.ndarray) -> np.ndarray:
    """A 7 x 7 kernel of stride 2 on pixels, as the 4 x 4 kernel of stride 1 that does the same on stacked ones."""
    even = np.pad(kernel, ((1, 0), (1, 0), (0, 0), (0, 0)))
    return even.reshape(4, 2, 4, 2, 3, -1).transpose(0, 2, 1, 3, 4, 5).reshape(4, 4, 12, -1)


def for_slim_blocks(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """timm's weights with half of each block's inner channels: those that sway its output most."""
    slim = dict(weights)
    for block in (name.removesuffix(".conv2.weight") for name in weights if name.endswith(".conv2.weight")):
        scale, shift, kernel = (weights[f"{block}.{part}"] for part in ("bn1.weight", "bn1.bias", "conv2.weight"))
        spread = np.maximum(np.linspace(-2, 2, 21)[:, None] * scale + shift, 0).std(axis=0)  # after the ReLU
        kept = np.argsort(-spread * np.sqrt((kernel**2).sum(axis=(0, 2, 3))), kind="stable")[: len(scale) // 2]
        for part in ("conv1.weight", "bn1.weight", "bn1.bias", "bn1.running_mean", "bn1.running_var"):
            slim[f"{block}.{part}"] = weights[f"{block}.{part}"][kept]
        slim[f"{block}.conv2.weight"] = kernel[:, kept]
    return slim


def _plain_branch(x: tf.Tensor, width: int, stride: int, name: str, is_slim: bool) -> tf.Tensor:
    x = layers.ReLU()(conv_norm(x, width // 2 if is_slim else width, 3, stride, f"{name}.conv1", f"{name}.bn1"))
    return conv_norm(x, width, 3, 1, f"{name}.conv2", f"{name}.bn2")


def _grouped_branch(x: tf.Tensor, width: int, stride: int, name: str) -> tf.Tensor:
    x = layers.ReLU()(conv_norm(x, 2 * width, 1, 1, f"{name}.conv1", f"{name}.bn1"))
    x = layers.ReLU()(conv_norm(x, 2 * width, 3, stride, f"{name}.conv2", f"{name}.bn2", groups=32))
    return conv_norm(x, 4 * width, 1, 1, f"{name}.conv3", f"{name}.bn3")
