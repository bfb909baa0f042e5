"""One implicit Euler step of the master equation, factorised once and taken many times."""

import math
from collections.abc import Callable

import numpy as np

from rxnlang.numerics.ctmc.arrays import sums
from rxnlang.numerics.ctmc.gth import Envelope
from rxnlang.solvers.cme.space.states import TALLIES, WALLED, StateSpace
from rxnlang.support.arrays import Floats

# SuperLU cannot be interrupted, so it gets only what it can do in a second or two.
_MOST_SPARSE_WORK = 3e9


class Resolvent:
    """Estimates its `work`, `solve_work` and `bytes` at once, and factorises only when asked."""

    def __init__(self, space: StateSpace) -> None:
        self._space, size = space, space.size
        self._ends = space.sources.take(space.inner), space.targets.take(space.inner)
        self._envelope = band = Envelope(size, *self._ends, space.states)
        self.work, self.solve_work, self.bytes = band.work, band.solve_work, band.bytes
        # Rough costs of a minimum-degree order, from the band: it gains most on two long axes.
        width = math.sqrt(8 * band.work / max(size, 1))
        depth = max(1.0, width**2 / max(size, 1))
        sparse_work = 1e6 + size * (2000 + 20 * width) * depth
        self._sparse = sparse_work < min(band.work, _MOST_SPARSE_WORK)
        if self._sparse:
            self.work, self.solve_work = sparse_work, 200 * size * math.sqrt(depth)
            self.bytes = 10 * self.solve_work

    def factor(self, shift: float, rates: Floats) -> None:
        """Prepare steps of length 1/shift, at these rates of the space's transitions."""
        space = self._space
        self._shift = shift
        self._exit_sources = space.sources[space.exits]
        self._exit_rates = rates[space.exits]
        blocked = (space.fates == WALLED) & space.chain.bounds.reflect
        kill = sums(self._exit_sources, self._exit_rates * ~blocked, space.size)
        kill = kill + shift * space.real
        rates = rates.take(space.inner)
        self._solve = (
            self._sparse_solver(rates, kill)
            if self._sparse
            else self._envelope.factor(rates, kill).solve
        )

    def step(self, vector: Floats) -> tuple[Floats, Floats]:
        """The vector after one step, and the flow through each exit during it."""
        space = self._space
        time_spent = self._solve(vector[: space.size])
        flows = time_spent[self._exit_sources] * self._exit_rates
        after = np.empty_like(vector)
        np.multiply(time_spent, self._shift, out=after[: space.size])
        if space.chain.has_phase:
            after[: space.size] *= space.real
        tallies = sums(space.fates, flows, TALLIES)[:TALLIES]
        after[space.size :] = vector[space.size :] + tallies
        return after, flows

    def _sparse_solver(self, rates: Floats, kill: Floats) -> Callable[[Floats], Floats]:
        from scipy.sparse import csc_array, diags_array
        from scipy.sparse.linalg import splu

        sources, targets = self._ends
        leaving = diags_array(kill + sums(sources, rates, kill.size), format="csc")
        matrix = leaving - csc_array((rates, (targets, sources)), leaving.shape)
        # The columns are diagonally dominant, so pivoting would only spoil the order.
        options = {"SymmetricMode": True}
        return splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).solve
