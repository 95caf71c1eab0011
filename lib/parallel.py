"""The processor cores that this process may use. All the slides under way share them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Semaphore
from typing import Any, TypeVar

CORE_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_FREE_CORES = Semaphore(CORE_COUNT)

Item = TypeVar("Item")
Result = TypeVar("Result")


class TilePool(ThreadPoolExecutor):
    """Each task waits for a core, so that memory holds one tile a core. A task must not use a pool itself."""

    def __init__(self) -> None:
        super().__init__(CORE_COUNT)

    def submit(self, work: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        def on_a_core() -> Result:
            with _FREE_CORES:
                return work(*args, **kwargs)

        return super().submit(on_a_core)

    def __exit__(self, *_: object) -> None:
        self.shutdown(cancel_futures=True)


def map_in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """On all cores, but never far ahead of the reader: an executor's own `map` would pile up a slide's results."""
    with TilePool() as pool:
        ahead: deque[Future[Result]] = deque()
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > CORE_COUNT:
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)
