"""One implicit Euler step of a chain's forward equation, factorised once and taken many times."""

import math
from collections.abc import Callable

import numpy as np

from rxnlang.numerics.ctmc.arrays import sums
from rxnlang.numerics.ctmc.gth import PRODUCTS_PER_UPDATE, Envelope
from rxnlang.numerics.ctmc.pattern import TransitionPattern
from rxnlang.support.arrays import Floats, States

# SuperLU cannot be interrupted, so it gets only what it can do in a second or two.
_MOST_SPARSE_WORK = 3e9
# Its work: to set up, to order each state, and to eliminate it for each state of the band's width.
_SETUP_WORK, _ORDERING_WORK, _FILL_WORK = 1e6, 2000, 20
# For each state of a plane, the work of a solve; the factors take ten bytes for each unit of that.
_SOLVE_WORK, _BYTES_PER_SOLVE_WORK = 200, 10


class Resolvent:
    """Estimates its `work`, `solve_work` and `bytes` at once, and factorises only when asked.

    It takes the cheaper of a band and a sparse LU. `coordinates` help to order the states.
    """

    def __init__(self, pattern: TransitionPattern, coordinates: States | None = None) -> None:
        self.pattern, size = pattern, pattern.size
        self._ends = pattern.sources.take(pattern.inner), pattern.targets.take(pattern.inner)
        self._exit_sources, self._all_hold = pattern.sources[pattern.exits], pattern.holding.all()
        self._envelope = band = Envelope(size, *self._ends, coordinates)
        self.work, self.solve_work, self.bytes = band.work, band.solve_work, band.bytes
        # A minimum-degree order gains most on a plane of states, and less the deeper the lattice.
        width = math.sqrt(PRODUCTS_PER_UPDATE * band.work / max(size, 1))
        depth = max(1.0, width**2 / max(size, 1))
        sparse_work = _SETUP_WORK + size * (_ORDERING_WORK + _FILL_WORK * width) * depth
        self.is_sparse = sparse_work < min(band.work, _MOST_SPARSE_WORK)
        if self.is_sparse:
            self.work, self.solve_work = sparse_work, _SOLVE_WORK * size * math.sqrt(depth)
            self.bytes = _BYTES_PER_SOLVE_WORK * self.solve_work

    def factor(self, shift: float, rates: Floats) -> None:
        """Prepare steps of length 1/shift, at these rates of the transitions."""
        pattern = self.pattern
        self._shift, self._exit_rates = shift, rates[pattern.exits]
        leaving = self._exit_rates * (pattern.sinks != pattern.blocked)
        kill = sums(self._exit_sources, leaving, pattern.size) + shift * pattern.holding
        rates = rates.take(pattern.inner)
        self._solve = (
            self._sparse_solver(rates, kill)
            if self.is_sparse
            else self._envelope.factor(rates, kill).solve
        )

    def step(self, vector: Floats) -> tuple[Floats, Floats]:
        """The vector after one step, and the flow through each exit during it."""
        pattern, size = self.pattern, self.pattern.size
        time_spent = self._solve(vector[:size])
        flows = time_spent[self._exit_sources] * self._exit_rates
        after = np.empty_like(vector)
        np.multiply(time_spent, self._shift, out=after[:size])
        if not self._all_hold:
            after[:size] *= pattern.holding
        after[size:] = vector[size:] + sums(pattern.sinks, flows, pattern.sink_count)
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
