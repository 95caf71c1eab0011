"""The features that timm gives for one image, which test_backbones.py compares ours with.

Run this file where torch and timm are installed to write timm_reference.json anew.
"""

import json
import re
from pathlib import Path

import numpy as np

PATH = Path(__file__).with_suffix(".json")
IMAGE_RGB = np.kron(np.random.RandomState(0).randint(0, 256, (1, 24, 32, 3)), np.ones((1, 4, 4, 1))).astype(np.uint8)
IMAGE_RGB ^= np.random.RandomState(1).randint(0, 32, IMAGE_RGB.shape).astype(np.uint8)
CASES = [  # our name, timm's, and the weights
    ("resnet18", "resnet18", "timm/resnet18.a1_in1k"),
    ("resnet34", "resnet34", "timm/resnet34.a1_in1k"),
    ("resnext50", "resnext50_32x4d", "timm/resnext50_32x4d.a1h_in1k"),
    ("resnext101", "resnext101_32x4d", "timm/resnext50_32x4d.a1h_in1k"),
    ("inception_resnet_v2", "inception_resnet_v2", "timm/inception_resnet_v2.tf_in1k"),
]


def weights_for(name, path):
    """The 101 layers are checked with the weights of the 50: their 17 further blocks repeat one."""
    from safetensors.numpy import load_file

    weights = load_file(path)
    for block in range(6, 23) if name == "resnext101" else []:
        weights |= {
            key.replace("3.5.", f"3.{block}."): weights[key] for key in weights if re.match(r"layer3\.5\.", key)
        }
    return weights


def sketch(features_hwc):
    """A few random projections, to which every value adds."""
    values = np.ravel(features_hwc).astype(float)
    return (np.random.RandomState(2).normal(size=(8, len(values))) @ values / np.sqrt(len(values))).round(6).tolist()


def timm_features(name, timm_name, source):
    import timm
    import torch
    from huggingface_hub import hf_hub_download

    model = timm.create_model(timm_name).eval()
    weights = weights_for(name, hf_hub_download(source, "model.safetensors"))
    model.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
    mean, std = (255 * np.array(model.pretrained_cfg[key]) for key in ("mean", "std"))
    if name in ("resnet18", "resnet34"):  # ours take one mean and spread for all channels, on purpose
        mean, std = 114.5, 57.6
    images = torch.tensor((IMAGE_RGB - mean) / std, dtype=torch.float32).permute(0, 3, 1, 2)
    taps = {str(stage + 1): f"layer{stage}" for stage in range(1, 5)}
    if name == "inception_resnet_v2":
        images, taps = torch.nn.functional.pad(images, (13, 14, 13, 14)), {"4": "repeat_1", "tail": "global_pool"}
    features = {}
    for level, module in taps.items():
        model.get_submodule(module).register_forward_hook(
            lambda _, __, output, level=level: features.update({level: sketch(output.detach().movedim(1, -1).numpy())})
        )
    model(images)
    return features


if __name__ == "__main__":
    lines = [f"{json.dumps(case[0])}: {json.dumps(timm_features(*case))}" for case in CASES]
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
