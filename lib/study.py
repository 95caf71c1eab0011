"""A study's settings: read from a TOML file in data/, or the user's own, and checked."""

import tomllib
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from .errors import InputError
from .sheet import Entry

DATA_DIR = Path(__file__).parent.parent / "data"
DEFAULT_RECIPE = "fast"

Positive = Annotated[float, Meta(gt=0, le=1e9)]
Count = Annotated[int, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0, le=1)]
Name = Annotated[str, Meta(pattern=r"\S")]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A study file, or a part of one. The files in data/ explain every key."""

    def __reduce__(self) -> tuple[Any, ...]:
        """msgspec knows a default by its identity, which plain pickling loses: digests would differ on a cluster."""
        return msgspec.convert, (msgspec.to_builtins(self), type(self))


class Table(Settings, frozen=True, omit_defaults=True):
    """Keys at their default are not stored, so that a new key leaves the digests of stored runs as they are."""


class Splits(Table, frozen=True):
    val: Share
    test: Share
    seed: Annotated[int, Meta(ge=0)]

    def __post_init__(self) -> None:
        if self.val + self.test >= 1:
            raise ValueError("val and test leave no cases to train on")


class Tiling(Table, frozen=True):
    window_um: Positive
    overlap_um: Positive
    coarsening: Annotated[float, Meta(ge=1, le=4)]
    second_looks: Annotated[int, Meta(ge=0, le=8)]
    far_zooms: tuple[Annotated[float, Meta(ge=1.5, le=20)], ...] = ()
    merging: Literal["whole", "interior", "union"] = "whole"
    doubtful_scores: tuple[Share, Share] = (0.05, 0.9)

    def __post_init__(self) -> None:
        if self.overlap_um > self.window_um / 2:
            raise ValueError("overlap_um may be at most half of window_um")


class Network(Table, frozen=True):
    backbone: Literal["resnet18_slim", "resnet18", "resnet34", "resnext50", "resnext101", "inception_resnet_v2"]
    weights: str
    channels: Count
    anchor_um: Positive
    int8: bool
    cascade_ious: Annotated[tuple[Annotated[float, Meta(ge=0.5, lt=1)], ...], Meta(max_length=2)] = ()
    levels: tuple[Annotated[int, Meta(ge=2, le=5)], Annotated[int, Meta(ge=3, le=6)]] = (3, 4)
    anchor_scales: Annotated[tuple[Positive, ...], Meta(min_length=1)] = (1.0, 2**0.5)
    anchor_aspects: Annotated[tuple[Positive, ...], Meta(min_length=1)] = (1.0,)
    proposals: Annotated[int, Meta(ge=0)] = 0
    head: Literal["light", "dense", "backbone"] = "light"

    def __post_init__(self) -> None:
        is_inception = self.backbone == "inception_resnet_v2"
        if is_inception != (self.head == "backbone") or (is_inception and self.levels != (4, 4)):
            raise ValueError('inception_resnet_v2, and no other backbone, takes head = "backbone" and levels = [4, 4]')
        if self.levels[0] > self.levels[1]:
            raise ValueError("levels are the finest and the coarsest, in that order")


class Descent(Table, frozen=True, kw_only=True):
    """The keys of [training] that the papers' recipes and fine-tuning set."""

    start_from: str = ""
    optimiser: Literal["adamw", "adam", "sgd"] = "adamw"
    epochs: Annotated[int, Meta(ge=0)] = 0
    warm_up: Share = 0.03
    warm_up_steps: Annotated[int, Meta(ge=0)] = 0
    decay: Literal["cosine", "drops", "plateau"] = "cosine"
    drops: tuple[Count, ...] = ()
    keep: Literal["last", "best"] = "last"
    frozen_norm: bool = False
    images_at_once: Annotated[int, Meta(ge=0)] = 0


class Schedule(Descent, frozen=True):
    minutes: Annotated[float, Meta(gt=0)]
    max_steps: Count
    crop_um: Positive
    batch_size: Count
    learning_rate: Positive
    weight_decay: Share


class Training(Schedule, frozen=True):
    object_share: Share
    hard_negative_share: Share
    max_zoom: Annotated[float, Meta(ge=1, le=4)]
    restain_share: Share
    seed: Annotated[int, Meta(ge=0)]
    steatosis_share: Share = 0.0
    blood_share: Share = 0.0
    sampling: Literal["random", "grid", "centred"] = "random"
    anchor_ious: tuple[Share, Share] = (0.35, 0.5)
    sampled_anchors: Annotated[int, Meta(ge=0)] = 0
    sampled_proposals: Annotated[int, Meta(ge=4)] = 16
    box_loss: Literal["l1", "smooth l1"] = "l1"


class Scoring(Settings, frozen=True):
    default_threshold: Share
    match: Literal["iou", "point in box"] = "iou"
    min_iou: Annotated[float, Meta(gt=0, le=1)] = 0.5
    threshold: Literal["steady", "best"] = "steady"


class Zonation(Settings, frozen=True):
    zones: Annotated[int, Meta(ge=1, le=255)]
    origin: Literal["outline", "centre"]
    tissue: Literal["glass", "otsu"]
    signal_mpp: Positive
    portal_margin_um: Annotated[float, Meta(ge=0, le=500)] = 30


class Restaining(Table, frozen=True):
    stains: list[str]
    mpp: Annotated[float, Meta(ge=0.05, le=50)]
    registration: Literal["nuclei", "whole tissue"]
    threshold: Literal["isodata", "minimum"]
    min_dab: Positive
    speck_um2: Positive
    nucleus_um2: Positive


class MaskTiling(Table, frozen=True):
    window_um: Positive
    overlap_um: Annotated[float, Meta(ge=10)]
    views: Annotated[int, Meta(ge=1, le=8)]
    blending: Literal["fade", "mean"] = "fade"

    def __post_init__(self) -> None:
        if self.overlap_um >= self.window_um:
            raise ValueError("overlap_um must be less than window_um")


class UNet(Table, frozen=True):
    backbone: Literal["resnet18", "resnet34", "plain"]
    weights: str
    channels: Count
    int8: bool

    def __post_init__(self) -> None:
        if self.backbone == "plain" and self.weights:
            raise ValueError('the plain encoder has no pretrained weights: set weights = ""')


class MaskTraining(Schedule, frozen=True):
    augmentation: Literal["all", "paper"]
    max_zoom: Annotated[float, Meta(ge=1, le=4)]
    restain_share: Share
    seed: Annotated[int, Meta(ge=0)]


class MaskScoring(Table, frozen=True):
    default_threshold: Share
    threshold: Literal["balanced", "default"] = "balanced"


class Markers(Table, frozen=True):
    min_dab: Positive
    bands_um: Annotated[list[Annotated[float, Meta(gt=0, le=1000)]], Meta(min_length=1)]


class _Study(Settings, frozen=True, kw_only=True):
    name: Name
    classes: Annotated[list[Name], Meta(min_length=1)]
    compartments: list[Name] = []
    mpp: Annotated[float, Meta(ge=0.05, le=50)]
    splits: Splits
    aliases: dict[Name, list[str]] = {}
    phantoms: Literal["kidney", "liver", "tma", ""] = ""
    recipe: str = DEFAULT_RECIPE
    format: Literal[1] = 1  # of the run folder that holds this study

    def __post_init__(self) -> None:
        if unknown := self.aliases.keys() - {*self.classes, *self.compartments}:
            raise ValueError(f"aliases has '{min(unknown)}', which is none of the study's classes")

    def px(self, length_um: float) -> int:
        """A length in the network's pixels."""
        return round(length_um / self.mpp)


class BoxStudy(_Study, frozen=True, kw_only=True):
    tiling: Tiling
    network: Network
    training: Training
    scoring: Scoring
    zonation: Zonation | msgspec.UnsetType = msgspec.UNSET

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.zonation and not {"PF", "CV"} <= set(self.classes):
            raise ValueError("zonation needs the classes PF and CV")

    def inherits(self, entry: Entry) -> bool:
        """Whether a slide gets its results from its reference, and the model never sees it."""
        return bool(self.zonation and entry.reference)


class MaskStudy(_Study, frozen=True, kw_only=True):
    task: Literal["masks"]
    classes: Annotated[list[Name], Meta(min_length=1, max_length=1)]
    restaining: Restaining
    tiling: MaskTiling
    network: UNet
    training: MaskTraining
    scoring: MaskScoring
    markers: Markers

    def inherits(self, entry: Entry) -> bool:
        return bool(entry.reference)


Study = BoxStudy | MaskStudy


def kind_of(values: dict[str, Any]) -> type[Study]:
    return MaskStudy if "task" in values else BoxStudy


def built_in_studies() -> list[str]:
    return sorted(path.stem for path in DATA_DIR.glob("*.toml"))


def load_study(name_or_path: str | Path, recipe: str | None = None) -> Study:
    """The values of the study's `base`, overlaid with its own, and then with its `[recipes.<recipe>]`."""
    is_built_in = name_or_path in built_in_studies()
    path = DATA_DIR / f"{name_or_path}.toml" if is_built_in else Path(name_or_path)
    if not path.is_file():
        raise InputError(f"no study '{name_or_path}': name one of {', '.join(built_in_studies())}, or a TOML file")
    try:
        values = dict(_parsed(path.read_text("utf-8-sig")))
        if "base" in values:
            values = _on_base(values.pop("base"), values)
        recipes = msgspec.convert(values.pop("recipes", {}), dict[str, dict[str, Any]])
        known = {values.get("recipe", DEFAULT_RECIPE): {}, **recipes}
        if recipe is not None:
            if recipe not in known:
                raise InputError(f"{path} has no recipe '{recipe}', only {', '.join(known)}")
            values = _overlaid(values, known[recipe]) | {"recipe": recipe}
        return msgspec.convert(values, kind_of(values))
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: {error}") from error


_parsed = lru_cache(maxsize=4)(tomllib.loads)  # a run's study is read again for every slide


def changed(study: Study, settings: dict[str, Any]) -> Study:
    """The study with other values for some keys, which are named like `training.batch_size`."""
    values = msgspec.to_builtins(study)
    for key, value in settings.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        values = _overlaid(values, value)
    try:
        return msgspec.convert(values, type(study))
    except msgspec.ValidationError as error:
        raise InputError(f"the study cannot take these values: {error}") from error


def _on_base(name: object, values: dict[str, Any]) -> dict[str, Any]:
    if name not in built_in_studies():
        raise ValueError(f"base is one of {', '.join(built_in_studies())}, not {name!r}")
    base = _parsed((DATA_DIR / f"{name}.toml").read_text("utf-8"))
    classes = msgspec.convert(values.get("classes", base["classes"]), list[str])
    aliases = {key: each for key, each in base.get("aliases", {}).items() if key in classes}
    if "recipe" in values:
        raise ValueError("with a base, choose the recipe with --recipe")
    base = {key: each for key, each in base.items() if key != "zonation" or {"PF", "CV"} <= set(classes)}
    return _overlaid(base | {"aliases": aliases}, values)


def _overlaid(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return values | {
        key: _overlaid(values[key], change)
        if isinstance(change, dict) and isinstance(values.get(key), dict)
        else change
        for key, change in changes.items()
    }
