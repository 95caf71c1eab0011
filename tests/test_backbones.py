import json

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import timm_reference
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file

from lib.errors import InputError
from lib.models import layers
from lib.models.backbones import build_backbone, load_timm_weights, set_timm_weights
from lib.models.inception import build_inception_tail
from lib.models.resnet import for_stacked_pixels


@pytest.mark.parametrize(("name", "source"), [(case[0], case[2]) for case in timm_reference.CASES])
def test_pretrained_features_are_timms(name, source):
    try:
        weights = timm_reference.weights_for(name, hf_hub_download(source, "model.safetensors"))
    except OSError:
        pytest.skip(f"{source} cannot be downloaded")
    backbone = build_backbone(name, 5)
    set_timm_weights(backbone, weights)
    features = backbone(backbone.prepare(timm_reference.IMAGE_RGB))
    assert features["4"].shape[1:3] == (96 // 16, 128 // 16)
    if name == "inception_resnet_v2":
        set_timm_weights(tail := build_inception_tail(), weights)
        features["tail"] = tail(features["4"])
    expected = json.loads(timm_reference.PATH.read_text())[name]
    assert features.keys() == expected.keys()
    for level, values in expected.items():
        assert timm_reference.sketch(features[level]) == pytest.approx(values, abs=2e-4 * np.abs(values).max())


def test_the_first_layer_on_stacked_pixels_is_the_original_one():
    rng = np.random.default_rng(0)
    rgb, kernel = rng.integers(0, 256, (2, 32, 48, 3), np.uint8), rng.normal(size=(7, 7, 3, 64)).astype(np.float32)
    scaled = (rgb.astype(np.float32) - layers.IMAGENET_MEAN) / layers.IMAGENET_STD
    expected = tf.nn.conv2d(scaled, kernel, 2, [[0, 0], [3, 3], [3, 3], [0, 0]])
    resnet = build_backbone("resnet18", 2)
    resnet.get_layer("conv1").set_weights([for_stacked_pixels(kernel)])
    actual = tf_keras.Model(resnet.input, resnet.get_layer("conv1").output)(resnet.prepare(rgb))
    assert actual.numpy() == pytest.approx(expected.numpy(), abs=1e-3)


def test_unreadable_or_other_weights_name_the_setting(tmp_path):
    path, resnet = tmp_path / "model.safetensors", build_backbone("resnet18", 2)
    path.write_text("no weights")
    with pytest.raises(InputError, match=r"cannot load .*network\.weights"):
        load_timm_weights([resnet], str(path))
    save_file({"stem.weight": np.zeros(3)}, path)
    with pytest.raises(InputError, match="not those of the backbone resnet18"):
        load_timm_weights([resnet], str(path))


def test_a_slim_backbone_gives_the_full_ones_features_if_half_the_inner_channels_are_idle():
    rng, full, slim = np.random.default_rng(0), build_backbone("resnet18", 4), build_backbone("resnet18_slim", 4)
    weights = {}
    for layer in full.layers:
        if isinstance(layer, tf_keras.layers.Conv2D):
            weights[f"{layer.name}.weight"] = layer.get_weights()[0].transpose(3, 2, 0, 1).copy()
        elif isinstance(layer, tf_keras.layers.BatchNormalization):
            for part in ("weight", "bias", "running_mean", "running_var"):
                weights[f"{layer.name}.{part}"] = rng.uniform(0.1, 1, layer.gamma.shape)
    weights["conv1.weight"] = rng.normal(0, 0.1, (64, 3, 7, 7))
    for block in (name.removesuffix(".conv2.weight") for name in weights if name.endswith(".conv2.weight")):
        unheard, silent, *_ = np.split(rng.permutation(len(weights[f"{block}.bn1.bias"])), 4)
        weights[f"{block}.conv2.weight"][:, unheard] = 0
        weights[f"{block}.bn1.bias"][silent] = -1000
    features = []
    for backbone in (full, slim):
        set_timm_weights(backbone, weights)
        features.append(backbone(backbone.prepare(timm_reference.IMAGE_RGB))["4"].numpy())
    assert features[0].std() > 0.1
    assert features[1] == pytest.approx(features[0], abs=1e-3)
    assert slim.count_params() < 0.55 * full.count_params()
