"""A truncation that the user chooses."""

from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.network.network import Network
from rxnlang.support.arrays import Floats, States
from rxnlang.support.errors import UnknownNameError, suggest

GivenBounds = Mapping[str, int | tuple[int, int]]

UNBOUNDED = 2**62


class Bounds(NamedTuple):
    """The least and greatest count of each species, and whether a move past them is blocked."""

    low: NDArray[np.int64]
    high: NDArray[np.int64]
    reflect: bool = False

    @property
    def are_given(self) -> bool:
        return bool((self.high < UNBOUNDED).any())

    @property
    def kind(self) -> str:
        return "reflect" if self.reflect else "absorb"

    def hold(self, states: States | Floats) -> NDArray[np.bool_]:
        counts = states[:, : self.low.size]
        return np.all((counts >= self.low) & (counts <= self.high), axis=1)


def as_bounds(
    network: Network, bounds: GivenBounds | None, boundary: str | None, default: str = "absorb"
) -> Bounds:
    if boundary not in (None, "reflect", "absorb"):
        raise ValueError(f"boundary must be 'reflect' or 'absorb', not {boundary!r}")
    if bounds is not None and not isinstance(bounds, Mapping):
        raise TypeError(f"bounds must be like {{'m': (0, 100)}}, not {bounds!r}")
    if boundary and not bounds:
        raise ValueError("boundary says what happens at the bounds: give bounds too")
    index = network.species_index
    low, high = np.zeros(len(index), np.int64), np.full(len(index), UNBOUNDED)
    for key, ends in (bounds or {}).items():
        if key not in index:
            raise UnknownNameError(f"'{key}' in bounds is not a species", suggest(str(key), index))
        low[index[key]], high[index[key]] = _as_ends(key, ends)
    return Bounds(low, high, bool(bounds) and (boundary or default) == "reflect")


def _as_ends(key: str, given: object) -> tuple[int, int]:
    ends = tuple(given) if isinstance(given, tuple | list | np.ndarray) else (0, given)
    if len(ends) != 2 or not all(isinstance(end, Real) for end in ends):
        raise TypeError(f"the bounds of '{key}' must be (low, high), not {given!r}")
    low, high = ends
    if not (0 <= low <= high <= 2**53 and low == int(low) and high == int(high)):
        raise ValueError(
            f"the bounds of '{key}' must be whole numbers with 0 <= low <= high, not {given!r}"
        )
    return int(low), int(high)
