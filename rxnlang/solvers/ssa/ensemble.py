"""Carries out jobs in short slices, on threads, watching for Ctrl-C, faults and endless runs."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import TypeVar

from rxnlang.solvers.ssa.driver import layout
from rxnlang.solvers.ssa.driver.layout import Job
from rxnlang.solvers.ssa.engines import Engine
from rxnlang.solvers.ssa.faults import StallWatch, explain
from rxnlang.solvers.ssa.request import Request
from rxnlang.support.arguments import as_count
from rxnlang.support.processors import usable_processors

T = TypeVar("T")
Range = tuple[int, int]

_SLICE_SECONDS = 0.05
_MOST_THREADS = 1024


class _CancelledError(Exception):
    """Another thread has failed, or the user has interrupted."""


class Ensemble:
    """The runs of one request, as far as they have got."""

    def __init__(self, request: Request, report: Callable[[float], None] | None = None) -> None:
        self._request, self._report = request, report
        self._runs_done = 0.0
        self._lock = threading.Lock()
        self._cancelled = False

    def carry_out(self, job: Job, on_full_log: Callable[[], None] | None = None) -> None:
        """Do all the runs in a job's range, on this thread."""
        request = self._request
        engine, stalls = Engine(request, job), StallWatch(request)
        first, done = job.cursor[layout.NEXT_RUN], 0.0
        steps = 20 + 200_000 // (10 + request.compiled.plan.channels.size)
        # The first slice may include a compile, which says nothing of the work ahead.
        warm = False
        while not self._cancelled:
            started = time.perf_counter()
            status = engine.advance(steps)
            spent = time.perf_counter() - started
            if status == layout.FINISHED:
                engine.note_time(min(spent, _SLICE_SECONDS), 0.0)
                self.add_done(job.cursor[layout.END_RUN] - first - done)
                return
            if status == layout.LOG_FULL and on_full_log:
                on_full_log()
            elif status == layout.RUNNING:
                stalls.check(engine.state[:, : job.cursor[layout.BUSY_LANES]], steps)
            else:
                raise explain(request, status, engine.state[:, job.cursor[layout.LANE_AT_FAULT]])
            gained = _runs_reached(job, engine) - first - done
            done += gained
            self.add_done(gained)
            if warm and spent > _SLICE_SECONDS / 5:
                ahead = spent * (request.total_runs - self._runs_done) / max(gained, 1e-12)
                # A run that can halt may do so at any moment.
                engine.note_time(spent, 0.0 if request.variant.halt and done < 1 else ahead)
            warm = True
            # A slice that a full log cut short does not show that a longer one would fit.
            most = 4.0 if status == layout.RUNNING else 1.0
            steps = max(1, int(steps * min(most, _SLICE_SECONDS / max(spent, 1e-6))))
        raise _CancelledError

    def in_order(
        self, task: Callable[[Range], T], ranges: Iterable[Range], threads: int
    ) -> Iterator[T]:
        """The task's result for each range in turn, with only a few computed ahead."""
        if threads == 1:
            yield from map(task, ranges)
            return
        ranges = iter(ranges)
        pool = ThreadPoolExecutor(threads, thread_name_prefix="rxnlang")
        try:
            pending = deque(pool.submit(task, part) for part in islice(ranges, 2 * threads))
            while pending:
                _wait_for_first(pending)
                pending.extend(pool.submit(task, part) for part in islice(ranges, 1))
                yield pending.popleft().result()
        finally:
            self._cancelled = True
            pool.shutdown(wait=False, cancel_futures=True)

    def add_done(self, runs: float) -> None:
        with self._lock:
            self._runs_done += runs
            if self._report and not self._cancelled:
                self._report(self._runs_done / self._request.total_runs)


def _wait_for_first(pending: deque[Future[T]]) -> None:
    """Wait for the first future, but raise at once if any has failed."""
    while not pending[0].done():
        wait([pending[0]], _SLICE_SECONDS, FIRST_EXCEPTION)
        for future in pending:
            if future.done():
                future.result()


def _runs_reached(job: Job, engine: Engine) -> float:
    """The number of the next run, less what is left of those under way."""
    clocks = engine.state[layout.CLOCK, : job.cursor[layout.BUSY_LANES]]
    left = (1 - clocks / max(job.times[-1], 1e-300)).clip(0, 1).sum()
    return float(job.cursor[layout.NEXT_RUN] - left)


def count_threads(threads: int | None) -> int:
    """The threads asked for, or else one for each processor that this process may use."""
    return usable_processors() if threads is None else as_count("threads", threads, _MOST_THREADS)


def split(first: int, last: int, size: int) -> Iterator[Range]:
    return ((start, min(start + size, last)) for start in range(first, last, size))
