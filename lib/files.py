"""Writing files whole or not at all, and telling whether inputs have changed."""

import csv
import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, wraps
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from .errors import InputError

if TYPE_CHECKING:
    import pandas as pd  # step 04 does without it, and starts sooner

FORMULA = re.compile(r"\s*(?![-+]?[\d.]+$)[-+=@]")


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
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(as_text, columns))
        writer.writerows([as_text(row.get(column)) for column in columns] for row in rows)


def write_table(path: Path, table: "pd.DataFrame") -> None:
    texts = {column: table[column].map(as_text) for column in table if table[column].dtype.kind == "O"}
    write_bytes(path, table.assign(**texts).to_csv(index=False, lineterminator="\n").encode())


def as_text(cell: object) -> object:
    """With an apostrophe before what a spreadsheet would run as a formula: names come from other people's files."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def check_size(path: Path, limit_mb: int) -> None:
    if (size_mb := path.stat().st_size / 1e6) > limit_mb:
        raise InputError(f"{path} has {size_mb:,.0f} MB; the limit for such a file is {limit_mb:,} MB")


def fingerprint(*inputs: object) -> str:
    """A short digest of settings and bytes. As plain values: a struct's own encoding changes as it gains fields."""
    return hashlib.sha256(msgspec.msgpack.encode(msgspec.to_builtins(inputs, builtin_types=[bytes]))).hexdigest()[:16]


def until_changed(read: Callable[[Path], str]) -> Callable[[Path], str]:
    """Remember what a function made of a file, for as long as the file stays as it is."""
    remembered = lru_cache(4096)(lambda path, *_: read(path))

    @wraps(read)
    def current(path: Path) -> str:
        state = path.stat()
        return remembered(path, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns)

    return current


@until_changed
def content_digest(path: Path) -> str:
    return fingerprint(path.read_bytes())


@until_changed
def file_digest(path: Path) -> str:
    """Of a large file's size and 16 slices: they tell it from another at once, and stay the same in a copy."""
    size = path.stat().st_size
    with path.open("rb") as file:
        slices = []
        for part in range(16):
            file.seek(size * part // 16)
            slices.append(file.read(2**16))
    return fingerprint(size, slices)
