"""A study's settings: read from a TOML file in data/, or the user's own, and checked."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from .errors import InputError

DATA_DIR = Path(__file__).parent.parent / "data"
DEFAULT_RECIPE = "fast"

Positive = Annotated[float, Meta(gt=0, le=1e9)]
Count = Annotated[int, Meta(gt=0)]
Share = Annotated[float, Meta(ge=0, le=1)]
Name = Annotated[str, Meta(pattern=r"\S")]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a study file. data/glomeruli.toml explains every key."""


class Splits(Settings, frozen=True):
    val: Share
    test: Share
    seed: Annotated[int, Meta(ge=0)]

    def __post_init__(self) -> None:
        if self.val + self.test >= 1:
            raise ValueError("val and test leave no cases to train on")


class Tiling(Settings, frozen=True):
    window_um: Positive
    overlap_um: Positive
    coarsening: Annotated[float, Meta(ge=1, le=4)]
    second_looks: Annotated[int, Meta(ge=0, le=8)]

    def __post_init__(self) -> None:
        if self.overlap_um > self.window_um / 2:
            raise ValueError("overlap_um may be at most half of window_um")


class Network(Settings, frozen=True):
    backbone: Literal["resnet18", "resnet34"]
    weights: str
    channels: Count
    anchor_um: Positive
    int8: bool


class Training(Settings, frozen=True):
    minutes: Positive
    max_steps: Count
    crop_um: Positive
    batch_size: Count
    learning_rate: Positive
    weight_decay: Share
    object_share: Share
    hard_negative_share: Share
    max_zoom: Annotated[float, Meta(ge=1, le=4)]
    restain_share: Share
    seed: Annotated[int, Meta(ge=0)]


class Scoring(Settings, frozen=True):
    min_iou: Annotated[float, Meta(gt=0, le=1)]
    default_threshold: Share


class Study(Settings, frozen=True):
    name: Name
    classes: Annotated[list[Name], Meta(min_length=1)]
    compartments: list[Name]
    mpp: Annotated[float, Meta(ge=0.05, le=50)]
    splits: Splits
    tiling: Tiling
    network: Network
    training: Training
    scoring: Scoring
    phantoms: Literal["kidney", ""] = ""
    recipe: str = DEFAULT_RECIPE
    format: Literal[1] = 1  # of the run folder that holds this study

    def px(self, length_um: float) -> int:
        """A length in the network's pixels."""
        return round(length_um / self.mpp)


def built_in_studies() -> list[str]:
    return sorted(path.stem for path in DATA_DIR.glob("*.toml"))


def load_study(name_or_path: str | Path, recipe: str | None = None) -> Study:
    """The study's values, overlaid with those of its table `[recipes.<recipe>]`."""
    is_built_in = name_or_path in built_in_studies()
    path = DATA_DIR / f"{name_or_path}.toml" if is_built_in else Path(name_or_path)
    if not path.is_file():
        raise InputError(f"no study '{name_or_path}': name one of {', '.join(built_in_studies())}, or a TOML file")
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
        recipes = msgspec.convert(values.pop("recipes", {}), dict[str, dict[str, Any]])
        known = {values.get("recipe", DEFAULT_RECIPE): {}, **recipes}
        if recipe is not None:
            if recipe not in known:
                raise InputError(f"{path} has no recipe '{recipe}', only {', '.join(known)}")
            values = _overlaid(values, known[recipe]) | {"recipe": recipe}
        return msgspec.convert(values, Study)
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: {error}") from error


def _overlaid(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return values | {
        key: _overlaid(values.get(key, {}), change) if isinstance(change, dict) else change
        for key, change in changes.items()
    }
