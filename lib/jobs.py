"""Doing one thing to each slide of a run: several at a time, here or on a cluster. A bad slide fails alone."""

import sys
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import cv2
import shapely

from .errors import InputError
from .messages import held_notes, in_users_words, say
from .parallel import CORE_COUNT
from .run import Run
from .sheet import Entry

MAX_SLIDES_AT_ONCE = 8  # each holds memory of its own; further cores share these slides' tiles

Result = TypeVar("Result")


class Outcome(NamedTuple):
    """`rows` are those of the sheet that the work has filled in."""

    result: Any = None
    error: str = ""
    notes: Sequence[str] = ()
    rows: Sequence[Entry] = ()


@dataclass
class Jobs:
    run: Run
    entries: list[Entry]
    scheduler: str | None = None
    failed: list[Entry] = field(default_factory=list)
    count: int = 0

    def for_each(self, chosen: Sequence[Entry], work: Callable[[Entry], Result]) -> dict[str, Result]:
        """The results by slide name. Each is printed, or its `summary` if it has one, in the order of `chosen`."""
        results, by_name = {}, {entry.name: entry for entry in self.entries}
        self.count += len(chosen)
        with closing(self._outcomes([partial(_attempt, work, entry, self.entries) for entry in chosen])) as outcomes:
            for entry, outcome in zip(chosen, outcomes, strict=True):
                for row in outcome.rows:
                    vars(by_name[row.name]).update(vars(row))
                for note in outcome.notes:
                    say(note)
                if outcome.error:
                    about = (
                        "" if entry.slide.stem in outcome.error or entry.name in outcome.error else f"{entry.name}: "
                    )
                    print(in_users_words(f"error: {about}{outcome.error}"), file=sys.stderr, flush=True)
                    self.failed.append(entry)
                else:
                    results[entry.name] = outcome.result
                    say(f"{entry.name}: {getattr(outcome.result, 'summary', outcome.result)}")
        return results

    def exit_if_any_failed(self) -> None:
        if self.failed:
            names = ", ".join(entry.name for entry in self.failed)
            sys.exit(f"{len(self.failed)} of {self.count} slides failed: {names}" if self.count > 1 else 1)

    def _outcomes(self, attempts: list[Callable[[], Outcome]]) -> Generator[Outcome, None, None]:
        if self.scheduler and attempts:
            from .cluster import on_cluster

            lost = Outcome(error="every worker that took it died; have they enough memory?")
            yield from on_cluster(attempts, self.scheduler, self.run.folder, lost)
        else:
            pool = ThreadPoolExecutor(min(CORE_COUNT, MAX_SLIDES_AT_ONCE))
            try:
                yield from pool.map(lambda attempt: attempt(), attempts)
            finally:
                pool.shutdown(wait=False, cancel_futures=True)


def _attempt(work: Callable[[Entry], object], entry: Entry, entries: list[Entry]) -> Outcome:
    result, error = None, ""
    rows = [(each, replace(each)) for each in entries if each.name in (entry.name, entry.reference)]
    held_notes.set(notes := list[str]())
    try:
        result = work(entry)
    except InputError as failure:
        error = str(failure)
    except (cv2.error, shapely.errors.ShapelyError, MemoryError) as failure:
        error = f"{type(failure).__name__}: {' '.join(str(failure).split())}"
    return Outcome(result, error, notes, [row for row, before in rows if row != before])
