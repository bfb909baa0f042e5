"""The limits on memory and work, and the refusals that they lead to."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rxnlang.arguments import as_positive
from rxnlang.network.errors import UnsupportedError
from rxnlang.solvers.memory import fits_in_memory, free_memory

DEFAULT_MEMORY = 2e9
INSTEAD = "Use simulate(), statistics(), lna() or moments()"


class TooLarge(UnsupportedError):
    """The states do not fit in the memory allowed."""


@dataclass
class Limits:
    """`memory` is in bytes. `work` is in updates of one state, which take about a nanosecond."""

    memory: float = DEFAULT_MEMORY
    work: float = math.inf
    held: float = 0.0
    spent: float = 0.0
    _forecast: tuple[float, Callable[[], None]] | None = None

    @classmethod
    def given(cls, max_memory: float, max_work: float | None) -> "Limits":
        unlimited = max_work is None or max_work == math.inf
        work = math.inf if unlimited else as_positive("max_work", max_work)
        return cls(as_positive("max_memory", max_memory), work)

    @property
    def free(self) -> float:
        return self.memory - self.held

    @contextmanager
    def forecasting(self, size: float, refuse: Callable[[], None]) -> Iterator[None]:
        """Have `refuse` look ahead once, when the states first come to `size` bytes."""
        self._forecast = size, refuse
        try:
            yield
        finally:
            self._forecast = None

    def review(self, size: float) -> None:
        """Note that the states have come to this many bytes."""
        if self._forecast and size > self._forecast[0]:
            refuse, self._forecast = self._forecast[1], None
            refuse()

    def need(self, size: float, what: str) -> None:
        """Refuse unless `size` more bytes, for `what`, fit."""
        if size <= self.free and not fits_in_memory(size):
            self.memory = self.held + 0.9 * free_memory()
        if size > self.free:
            raise self.too_large(size, what)

    def too_large(self, size: float, what: str) -> TooLarge:
        return TooLarge(
            f"the master equation needs {what}: {(self.held + size) / 1e9:.3g} GB or more, "
            f"against a limit of {self.memory / 1e9:.3g} GB",
            f"{INSTEAD}; or raise max_memory or tol, or give bounds or fewer times.",
        )

    def spend(self, work: float, ahead: float = 0.0) -> None:
        """Count work that is about to be done, and refuse if it and that `ahead` are too much."""
        self.spent += work
        if self.spent + ahead > self.work:
            raise UnsupportedError(
                f"the master equation needs about {self.spent + ahead:.2g} updates of a state or "
                f"more, against a limit of {self.work:.2g}",
                f"{INSTEAD}; or raise max_work.",
            )
