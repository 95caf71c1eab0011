"""Pretrained backbones by name. Each has `prepare`, which turns 8-bit RGB into its input."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tf_keras
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from ..errors import InputError
from .inception import build_inception
from .resnet import build_resnet, for_slim_blocks, for_stacked_pixels


def build_backbone(name: str, max_level: int) -> tf_keras.Model:
    """It returns its features by level: those of level n are 2**n pixels apart."""
    backbone = build_inception() if name == "inception_resnet_v2" else build_resnet(name, max_level)
    backbone.output_specs = {level: feature.shape for level, feature in backbone.output.items()}
    return backbone


def load_timm_weights(parts: list[tf_keras.Model], source: str) -> None:
    """Load `source`: a .safetensors file, or a repository on Hugging Face."""
    try:
        weights = load_file(source if Path(source).is_file() else hf_hub_download(source, "model.safetensors"))
    except Exception as error:
        raise InputError(
            f"cannot load the backbone weights '{source}' ({type(error).__name__}): without a network, "
            "set network.weights in the study to a copy of its model.safetensors"
        ) from error
    try:
        for part in parts:
            set_timm_weights(part, weights)
    except (KeyError, ValueError) as error:
        raise InputError(f"network.weights, '{source}', are not those of the backbone {parts[0].name}") from error


def set_timm_weights(model: tf_keras.Model, weights: Mapping[str, np.ndarray]) -> None:
    weights = for_slim_blocks(weights) if model.name.endswith("_slim") else weights
    for layer in model.layers:
        if isinstance(layer, tf_keras.layers.Conv2D):
            kernel = weights[f"{layer.name}.weight"].transpose(2, 3, 1, 0)
            bias = [weights[f"{layer.name}.bias"]] if layer.use_bias else []
            layer.set_weights([for_stacked_pixels(kernel) if layer.name == "conv1" else kernel, *bias])
        elif isinstance(layer, tf_keras.layers.BatchNormalization):
            parts = ("weight", "bias", "running_mean", "running_var")
            layer.set_weights([weights[f"{layer.name}.{part}"] for part in parts])
