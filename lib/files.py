"""Writing files whole or not at all, and telling whether inputs have changed."""

import csv
import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    import pandas as pd  # step 04 does without it, and starts sooner


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once the block has finished."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write a table that has its header even with no rows. None becomes an empty cell."""
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def write_table(path: Path, table: "pd.DataFrame") -> None:
    write_bytes(path, table.to_csv(index=False, lineterminator="\n").encode())


def fingerprint(*inputs: object) -> str:
    """A short digest of settings and bytes."""
    return hashlib.sha256(msgspec.msgpack.encode(inputs)).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """Of a large file's size and 16 slices: they tell it from another at once, and stay the same in a copy."""
    size = path.stat().st_size
    with path.open("rb") as file:
        slices = []
        for part in range(16):
            file.seek(size * part // 16)
            slices.append(file.read(2**16))
    return fingerprint(size, slices)
