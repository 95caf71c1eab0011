"""Starting from a trained model in place of ImageNet's weights."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict

from ..annotations.shapes import name_key
from ..errors import InputError
from ..study import Study
from .card import Card, find_model, load_card
from .checkpoint import CHECKPOINT, load_arrays

PULL_ON_ONE_SLIDE = 0.045
FIRST_LAYERS = 15  # trainable arrays: five convolutions, each with its normalisation
FREE_KEYS = ("backbone", "weights", "int8", "anchor_um")  # the backbone is the earlier model's; the rest shape nothing


class Start(NamedTuple):
    card: Card[Study]
    weights: list[np.ndarray]

    def pull(self, classes: list[str], slide_count: int) -> float:
        """The share of their way back to these weights that the later layers go after each step, at the full rate.

        On a few slides they would forget all the others. The first layers, which another stain upsets most, stay
        free; and so do all of them if there is a new class to learn.
        """
        is_known = {*map(name_key, classes)} <= {*map(name_key, self.card.study.classes)}
        return PULL_ON_ONE_SLIDE / slide_count * is_known


def load_start(study: Study) -> Start:
    name = study.training.start_from
    card = load_card(model_dir := find_model(name))
    if type(card.study) is not type(study):
        raise InputError(f"of {name} and this run, one finds boxes and the other masks: it cannot be fine-tuned here")
    ours, theirs = asdict(study.network), asdict(card.study.network)
    if keys := [key for key in ours if key not in FREE_KEYS and ours[key] != theirs[key]]:
        settings = ", ".join(f"{key} = {theirs[key]!r}".replace("(", "[").replace(")", "]") for key in keys)
        raise InputError(f"to fine-tune {name}, the study's [network] needs {settings}")
    if not (model_dir / CHECKPOINT).is_file():
        raise InputError(f"to fine-tune {name}, copy its {CHECKPOINT} into {model_dir}: it holds the weights")
    return Start(card, load_arrays(model_dir, "chosen"))


def for_classes(learnt: np.ndarray, fresh: np.ndarray, old_classes: list[str], new_classes: list[str]) -> np.ndarray:
    """A classifier's weights for other classes. The background and the classes of both keep what they have learnt."""
    old_keys, weights = ["", *map(name_key, old_classes)], fresh.copy()
    for column, key in enumerate(["", *map(name_key, new_classes)]):
        if key in old_keys:
            weights[..., column] = learnt[..., old_keys.index(key)]
    return weights
