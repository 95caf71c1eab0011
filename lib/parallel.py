"""The processor cores that this process may use. All the slides under way share them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar
from weakref import WeakSet

CORE_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_CORES = ThreadPoolExecutor(CORE_COUNT)  # the same threads for all: each keeps the memory of its largest tile

Item = TypeVar("Item")
Result = TypeVar("Result")


class TilePool(Executor):
    """One slide's tasks, none of which outlasts the `with` block. A task must not use a pool itself."""

    def __init__(self) -> None:
        self._tasks: WeakSet[Future[Any]] = WeakSet()

    def submit(self, work: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        self._tasks.add(task := _CORES.submit(work, *args, **kwargs))
        return task

    def __exit__(self, *_: object) -> None:
        wait([task for task in self._tasks if not task.cancel()])


def on_a_core(work: Callable[..., Result], *args: Any) -> Result:
    """For work on a whole section's grid: it then takes the place of a tile in memory, and does not add to them."""
    return _CORES.submit(work, *args).result()


def map_in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """On all cores, but never far ahead of the reader: an executor's own `map` would pile up a slide's results."""
    with TilePool() as pool:
        ahead: deque[Future[Result]] = deque()
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > CORE_COUNT:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)
