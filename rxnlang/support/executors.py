"""Maps a task over items on a `dask.distributed.Client` or any `concurrent.futures` executor."""

import pickle
import secrets
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import islice
from typing import Any, TypeVar

from rxnlang.support.errors import SimulationError
from rxnlang.support.extras import require_extra
from rxnlang.support.processors import usable_processors
from rxnlang.version import __version__

Item = TypeVar("Item")
T = TypeVar("T")

# Enough work in hand that one slow item does not leave the other workers idle.
_AHEAD_PER_WORKER = 4
_SECONDS_BETWEEN_COUNTS = 2.0
_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_TO_CONNECT = 5.0

# The maps that were given up lately, for the workers that are threads of this process.
_abandoned: deque[str] = deque(maxlen=64)
_current = threading.local()
_unpacking = threading.Lock()


def map_in_order(
    executor: Any, task: Callable[[Item], T], items: Iterable[Item]
) -> Generator[T, None, None]:
    """Give `task(item)` for each item in turn, with only a few for each worker computed ahead.

    The task is pickled once, and each worker unpickles it once, so whatever it remembers (a plan,
    a compiled kernel) serves all of that worker's items. An item may be run twice if a worker dies.
    An error, Ctrl-C or closing the generator cancels the rest; the executor stays open.
    """
    workers, counted = count_workers(executor), time.monotonic()
    items, token = iter(items), secrets.token_hex(8)
    submit, packed = executor.submit, pickle.dumps(task, pickle.HIGHEST_PROTOCOL)
    if _is_dask(executor):
        submit = partial(submit, pure=False)
        # As a task's result it travels once, and unlike scattered data it outlives any worker.
        packed = submit(bytes, packed)
    pending: deque[Any] = deque()
    try:
        while True:
            if time.monotonic() - counted > _SECONDS_BETWEEN_COUNTS:
                # A batch system's workers arrive while the job runs.
                workers, counted = count_workers(executor), time.monotonic()
            for item in islice(items, max(0, _AHEAD_PER_WORKER * workers - len(pending))):
                pending.append(submit(_work, __version__, token, packed, pickle.dumps(item)))
            if not pending:
                return
            with suppress(TimeoutError):
                pending[0].exception(_SECONDS_BETWEEN_LOOKS)
            if pending[0].done():
                yield pending.popleft().result()
    except _lost_work(executor) as error:
        raise SimulationError(
            f"the executor lost this job: {str(error) or 'it was cancelled'}",
            "See whether its scheduler or workers have stopped, as for lack of memory or time.",
        ) from error
    finally:
        if pending:
            _abandoned.append(token)
            _cancel(executor, pending)


def count_workers(executor: Any) -> int:
    """The tasks that the executor can run at once, as far as it tells."""
    if _is_dask(executor):
        return max(1, sum(executor.nthreads().values()))
    if isinstance(executor, type) or not callable(getattr(executor, "submit", None)):
        raise TypeError(
            "executor must be a dask.distributed.Client or a concurrent.futures executor, "
            f"such as Client(cluster) or ProcessPoolExecutor(), not {executor!r}"
        )
    return getattr(executor, "_max_workers", None) or usable_processors()


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """A client of the Dask scheduler at an address such as tcp://host:8786."""
    require_extra("dask", "using a Dask scheduler")
    from distributed import Client

    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SimulationError(
            f"no Dask scheduler answered at {address}: {error}",
            "Give the address that `dask scheduler` printed, such as tcp://host:8786.",
        ) from error
    with client:
        yield client


def stop_if_abandoned() -> None:
    """For a long task to call now and then: it raises if nobody wants the result any more."""
    if getattr(_current, "token", None) in _abandoned or _dask_has_cancelled():
        raise CancelledError


def _is_dask(executor: Any) -> bool:
    return "distributed" in sys.modules and isinstance(executor, sys.modules["distributed"].Client)


def _lost_work(executor: Any) -> tuple[type[Exception], ...]:
    killed = (sys.modules["distributed"].KilledWorker,) if _is_dask(executor) else ()
    return BrokenExecutor, CancelledError, *killed


def _cancel(executor: Any, futures: Iterable[Any]) -> None:
    if not _is_dask(executor):
        for future in futures:
            future.cancel()
    elif executor.status == "running":
        executor.cancel(list(futures))


def _dask_has_cancelled() -> bool:
    worker = sys.modules.get("distributed.worker")
    if worker is None:
        return False
    try:
        running_on = worker.get_worker()
        return running_on.state.tasks[running_on.get_current_task()].state == "cancelled"
    except (ValueError, KeyError):
        return False


def _work(version: str, token: str, packed: bytes, item: bytes) -> Any:
    if version != __version__:
        raise SimulationError(
            f"a worker has rxnlang {__version__}, but the job comes from {version}",
            "Install the same version everywhere: results can differ between versions.",
        )
    with _unpacking:
        task = _unpack(packed)
    _current.token = token
    try:
        return task(pickle.loads(item))
    finally:
        _current.token = None


_unpack = lru_cache(maxsize=2)(pickle.loads)
