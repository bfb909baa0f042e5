"""The limits on memory and work, and the refusals that they lead to."""

import math
from dataclasses import dataclass

from rxnlang.support.arguments import as_positive
from rxnlang.support.errors import UnsupportedError
from rxnlang.support.memory import fits_in_memory, free_memory

# The work is that of some hours.
DEFAULT_MEMORY, DEFAULT_WORK = 2e9, 1e13
INSTEAD = "Use simulate(), statistics(), lna() or moments()"
# The share of the machine's free memory that a solve may take.
_MACHINE_SHARE = 0.9
# Past this many bytes, more memory is no remedy.
_BEYOND_ANY_MACHINE = 1e14


class TooLarge(UnsupportedError):
    """The states do not fit in the memory allowed."""


class TooLong(UnsupportedError):
    """The work is more than is allowed."""


@dataclass
class Limits:
    """`memory` is in bytes. `work` is in updates of one state, which take about a nanosecond."""

    memory: float = DEFAULT_MEMORY
    work: float = math.inf
    held: float = 0.0
    spent: float = 0.0
    is_machine_full: bool = False

    @classmethod
    def given(cls, max_memory: float, max_work: float | None) -> "Limits":
        work = DEFAULT_WORK if max_work is None else max_work
        work = work if work == math.inf else as_positive("max_work", work)
        return cls(as_positive("max_memory", max_memory), work)

    @property
    def free(self) -> float:
        return self.memory - self.held

    def need(self, size: float, what: str, remedy: str = "") -> None:
        """Refuse unless `size` more bytes, for `what`, fit. `remedy` is one more to offer."""
        if size <= self.free and not fits_in_memory(size):
            self.memory, self.is_machine_full = self.held + _MACHINE_SHARE * free_memory(), True
        if size > self.free:
            raise self.too_large(size, what, remedy)

    def too_large(self, size: float, what: str, remedy: str = "") -> TooLarge:
        limit, more = "a limit of", "raise max_memory"
        if self.is_machine_full:
            limit, more = "this machine's free", "use a machine with more memory"
        if size > _BEYOND_ANY_MACHINE:
            more = "solve for smaller counts, such as those at an earlier time"
        return TooLarge(
            f"the master equation needs {what}: {(self.held + size) / 1e9:.3g} GB or more, "
            f"against {limit} {self.memory / 1e9:.3g} GB",
            "; or ".join(filter(None, (INSTEAD, remedy, more))) + ".",
        )

    def spend(self, work: float) -> None:
        """Count work that is about to be done, and refuse if that passes the limit."""
        self.spent += work
        if self.spent > self.work:
            raise TooLong(
                f"the master equation needs more than the limit of {self.work:.2g} updates of a "
                "state",
                f"{INSTEAD}; or raise max_work.",
            )
