"""Simulated cells, for a Distribution whose joint table is too large to draw them from."""

import numpy as np

from rxnlang.network.network import Network
from rxnlang.solvers.start import Start
from rxnlang.support.arrays import States


def simulated_cells(network: Network, start: Start, time: float, n: int, seed: int) -> States:
    """A row of counts for each of `n` exact runs, at one time."""
    from rxnlang.solvers.ssa import simulate

    species = list(network.species_index)
    runs = simulate(network, [time], n, seed=seed, start=start, record=species)
    return np.column_stack([runs[key].values.reshape(n) for key in species]).astype(np.int64)
