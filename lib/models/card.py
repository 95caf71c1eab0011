"""A trained model's folder: model.onnx, and the card that says what it is."""

from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import msgspec

from ..errors import InputError
from ..files import write_bytes
from ..study import DATA_DIR, Share, Study, kind_of

SHIPPED_DIR = DATA_DIR / "models"

Kind = TypeVar("Kind", bound=Study)


class SlideUsed(msgspec.Struct):
    name: str
    case: str
    stain: str
    split: str
    objects: int
    digest: str


class Card(msgspec.Struct, Generic[Kind], kw_only=True):
    """`study` holds the classes and the µm per pixel. `credit` and `limits` are for the model's author to write."""

    format: Literal[1] = 1
    threshold: Share
    credit: str = ""
    limits: str = ""
    steps: int
    minutes: float
    device: str
    inputs_digest: str
    scores: dict[str, float]
    data: list[SlideUsed]
    study: Kind

    def trained_on(self) -> list[SlideUsed]:
        """The split `earlier` has the slides of the models that this one was fine-tuned from."""
        return [used for used in self.data if used.split in ("train", "earlier")]


def find_model(name_or_path: str) -> Path:
    """The folder of a shipped model, of a run's model, or of a model by itself."""
    path = Path(name_or_path)
    shipped = sorted(card.parent.name for card in SHIPPED_DIR.glob("*/card.toml"))
    folders = [folder for folder in (path / "model", path) if is_trained(folder)]
    if name_or_path in shipped:
        if folders:
            raise InputError(f"'{path}' is both a shipped model and a folder: write ./{path} or {SHIPPED_DIR / path}")
        return SHIPPED_DIR / name_or_path
    if not folders:
        raise InputError(f"no model in {path}: run 03_train.py on it first, or name the model {' or '.join(shipped)}")
    return folders[0]


def lasting_name(name_or_path: str) -> str:
    """A model's name that holds from any working folder."""
    is_shipped = Path(name_or_path).name == name_or_path and is_trained(SHIPPED_DIR / name_or_path)
    return name_or_path if is_shipped or not name_or_path else str(Path(name_or_path).resolve())


def is_trained(model_dir: Path) -> bool:
    return (model_dir / "card.toml").is_file()


def load_card(model_dir: Path) -> Card[Study]:
    path = model_dir / "card.toml"
    try:
        values = msgspec.toml.decode(path.read_text("utf-8-sig"))
        return msgspec.convert(values, Card[kind_of(values.get("study", {}))])  # type: ignore[misc]
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: {error}") from error


def load_model(model_dir: Path) -> tuple[bytes, Card[Study]]:
    return (model_dir / "model.onnx").read_bytes(), load_card(model_dir)


def save_model(model_dir: Path, model: bytes, card: Card[Any]) -> None:
    """The card goes last: it marks the training as finished."""
    write_bytes(model_dir / "model.onnx", model)
    write_bytes(model_dir / "card.toml", msgspec.toml.encode(card))
