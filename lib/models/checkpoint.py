"""checkpoint.npz: where a training stands, the state to go on from, and the weights chosen so far."""

from pathlib import Path
from zipfile import BadZipFile

import msgspec
import numpy as np

from ..errors import InputError
from ..files import replacing

CHECKPOINT = "checkpoint.npz"


class LogRow(msgspec.Struct):
    step: int
    minutes: float
    loss: float
    val_f1: float | None


class Progress(msgspec.Struct):
    inputs_digest: str
    step: int = 0
    seconds: float = 0.0
    share_done: float = 0.0
    log: list[LogRow] = []

    @property
    def val_scores(self) -> list[float]:
        return [row.val_f1 for row in self.log if row.val_f1 is not None]


def save_checkpoint(model_dir: Path, progress: Progress, state: list[np.ndarray], chosen: list[np.ndarray]) -> None:
    arrays = {"progress": np.array(msgspec.json.encode(progress).decode())}
    arrays |= _numbered("state", state) | _numbered("chosen", chosen)
    with replacing(model_dir / CHECKPOINT) as scratch:
        np.savez(scratch, allow_pickle=False, **arrays)


def load_progress(model_dir: Path) -> Progress:
    return msgspec.json.decode(str(load_arrays(model_dir, "progress")[0]), type=Progress)


def load_arrays(model_dir: Path, kind: str) -> list[np.ndarray]:
    """`kind` is `progress`, `state` or `chosen`."""
    try:
        with np.load(model_dir / CHECKPOINT) as saved:
            return [saved[key] for key in saved if key.startswith(kind)]
    except (BadZipFile, EOFError, ValueError) as error:
        raise InputError(f"{model_dir / CHECKPOINT} cannot be read; was it copied whole? ({error})") from error


def copy_for_fine_tuning(model_dir: Path, target_dir: Path) -> None:
    """The chosen weights alone, with the kernels in half precision: a tenth of the size."""
    chosen = [each.astype(np.float16) if each.ndim > 1 else each for each in load_arrays(model_dir, "chosen")]
    with replacing(target_dir / CHECKPOINT) as scratch:
        np.savez_compressed(scratch, allow_pickle=False, **_numbered("chosen", chosen))


def _numbered(kind: str, arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{kind}{index}": array for index, array in enumerate(arrays)}
