"""What the benchmarks share: timing, and tables in Markdown."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence

import psutil

from tests.support.reference import REFERENCE

__all__ = ["REFERENCE", "best_time", "peak_megabytes", "table"]


def best_time(job: Callable[[], object], repeats: int = 3, patience: float = 5.0) -> float:
    """The least of several wall times in seconds. A job slower than `patience` is timed once."""
    best = float("inf")
    for _ in range(repeats):
        started = time.perf_counter()
        job()
        best = min(best, time.perf_counter() - started)
        if best > patience:
            break
    return best


def peak_megabytes(call: str) -> float:
    """The greatest resident size of a new process that imports rxnlang and makes this call."""
    peak = 0
    with psutil.Popen([sys.executable, "-c", f"import rxnlang; {call}"]) as job:
        while job.poll() is None:
            peak = max(peak, job.memory_info().rss)
            time.sleep(0.02)
    if job.returncode:
        raise subprocess.CalledProcessError(job.returncode, call)
    return peak / 1e6


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
