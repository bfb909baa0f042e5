"""Keeps the outputs of a solve."""

import numpy as np

from rxnlang.results.distribution import Snapshot
from rxnlang.solvers.cme.limits import Limits
from rxnlang.solvers.cme.space.states import StateSpace
from rxnlang.solvers.cme.tails import unresolved
from rxnlang.support.arrays import Floats


class Recorder:
    """Has one compact copy of the states for all of its `count` outputs that share them."""

    def __init__(self, limits: Limits, count: int, tol: float) -> None:
        self.snapshots: list[Snapshot] = []
        self._limits, self._count, self._tol = limits, count, tol
        self._space: StateSpace | None = None

    def add(
        self,
        space: StateSpace,
        probabilities: Floats,
        time: float,
        error: float,
        moment_errors: Floats,
    ) -> None:
        if space is not self._space:
            counts = space.states[space.real, : len(space.chain.network.species)]
            self._space = space
            self._states = counts.astype(np.min_scalar_type(counts.max(initial=0)))
            self._limits.held += self._states.nbytes
        kept = probabilities[space.real]
        left = self._count - len(self.snapshots)
        what = f"{kept.size:,} states at each of {self._count:,} times"
        self._limits.need(left * kept.nbytes, what, "ask for fewer times" * (self._count > 1))
        self._limits.held += kept.nbytes
        edge = float(probabilities[space.edge].sum())
        values = {**space.chain.values, "t": time}
        orders = unresolved(space.chain.network, moment_errors, self._tol)
        self.snapshots.append(
            Snapshot(self._states, kept, values, min(float(error), 2.0), edge, orders)
        )
