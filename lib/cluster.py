"""Calling functions on a Dask cluster whose workers see the same files, this code among them."""

import importlib
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import TypeVar

from .errors import InputError, need_extra
from .files import fingerprint
from .messages import ROOT, say

Result = TypeVar("Result")


def on_cluster(calls: Sequence[Callable[[], Result]], address: str, run_folder: Path, lost: Result) -> Iterator[Result]:
    """The results in order. If a worker dies, Dask gives its call to another; after several deaths it is `lost`."""
    need_extra("cluster", "distributed", "--scheduler")
    import cloudpickle
    from distributed import Client, KilledWorker

    root, code = ROOT, fingerprint([path.read_bytes() for path in sorted(ROOT.glob("lib/**/*.py"))])

    # Nested, so that it travels whole; and on bytes, since neither the scheduler nor a new worker can import lib.
    def on_worker(all_calls: bytes, index: int) -> bytes:
        import sys

        for path in (root / "lib", run_folder):
            if not path.is_dir():
                raise OSError(f"a worker cannot see {path}: the run and histoscout must be on a shared disk")
        if str(root) not in sys.path:
            sys.path.insert(0, str(root))
        if vars(importlib.import_module("lib")).setdefault("code_digest", code) != code:
            raise OSError("the workers have loaded another version of histoscout: restart them")
        return pickle.dumps(pickle.loads(all_calls)[index]())

    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address} ({error})") from error
    with client:
        if not client.nthreads():
            say(f"waiting for workers to join {address}")
        all_calls = client.submit(bytes, cloudpickle.dumps(calls), pure=False)  # sent once: each holds the whole sheet
        for future in [client.submit(on_worker, all_calls, index, pure=False) for index in range(len(calls))]:
            try:
                yield pickle.loads(future.result())
            except KilledWorker:
                yield lost
            except (CancelledError, ImportError) as error:
                raise InputError(f"the cluster has stopped, or its workers lack a package ({error})") from error
            future.release()  # or a worker's death would have a finished slide done again
