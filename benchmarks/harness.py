"""What the benchmarks share: timing, and tables in Markdown."""

import time
from collections.abc import Callable, Iterable, Sequence

from tests.support.reference import REFERENCE

__all__ = ["REFERENCE", "best_time", "table"]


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


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
