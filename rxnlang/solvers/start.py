"""The meaning of `start=` for every solver."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rxnlang.network.network import Network
from rxnlang.results.distribution import Distribution

Start = Distribution | Literal["stationary"] | None


def is_stationary(start: object) -> bool:
    return isinstance(start, str) and start == "stationary"


def start_label(start: Start) -> str | None:
    """What a result's `attrs` say of its start."""
    return start if start is None or isinstance(start, str) else "distribution"


def start_distribution(
    network: Network, start: Start
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The states (a row each, species in the network's order) and probabilities, which sum to 1."""
    given = _resolved(network, start)
    species, states, probabilities = given.support()
    columns = [species.index(item.name) for item in network.species]
    return np.ascontiguousarray(states[:, columns]), probabilities / probabilities.sum()


def _resolved(network: Network, start: Start) -> Distribution:
    """The Distribution that `start` stands for, checked against the network."""
    if is_stationary(start):
        from rxnlang.solvers.cme import cme

        return cme(network.frozen())
    if isinstance(start, str):
        raise ValueError(f"start must be a Distribution or 'stationary', not {start!r}")
    if not isinstance(start, Distribution):
        raise TypeError(
            f"start must be a Distribution or 'stationary', not {type(start).__name__}; "
            "to change start values, use set()"
        )
    if start.continuous:
        raise ValueError("start must be a distribution of counts, not a density on a grid")
    if set(start.species) != set(network.species_index):
        raise ValueError(
            f"start has the species {', '.join(start.species)}, "
            f"but the model has {', '.join(network.species_index)}"
        )
    if not start.support()[2].size:
        raise ValueError("start has no probability left: all of it was absorbed at its bounds")
    return start
