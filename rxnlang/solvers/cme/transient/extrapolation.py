"""Steps through stiff, changing rates, at a cost that does not grow with the rates.

A step is crossed in 1, 2, 3, ... implicit Euler substeps, and the results are extrapolated to
substeps of no length. The change that the last crossing makes is the error estimate.
"""

from collections.abc import Callable
from itertools import islice

import numpy as np

from rxnlang.solvers.cme.space.states import TALLIES, WALLED, StateSpace
from rxnlang.solvers.cme.transient.projection import Window
from rxnlang.solvers.cme.transient.resolvent import Resolvent
from rxnlang.solvers.cme.transient.series import Crossing
from rxnlang.support.arrays import Floats

# More crossings would magnify the rounding beyond _ROUNDING.
_CROSSINGS, _ROUNDING = 8, 1e-11
_SUBSTEP_ENDS = np.concatenate([np.arange(1, n + 1) / n for n in range(1, _CROSSINGS + 1)])
_SUBSTEPS = _SUBSTEP_ENDS.size


class Extrapolation:
    """Has the members of `Series`, but gives a vector only at the end of a step."""

    has_outputs, longest, looks = False, np.inf, np.linspace(0, 1, _CROSSINGS + 1)

    def __init__(self, window: Window) -> None:
        self._window, self.step = window, np.inf
        self._space: StateSpace | None = None

    @property
    def _resolvent(self) -> Resolvent:
        if self._space is not self._window.space:
            self._space = self._window.space
            self._latest = Resolvent(self._space)
        return self._latest

    def work(self, duration: float) -> float:
        resolvent, space = self._resolvent, self._window.space
        tables = _SUBSTEPS * space.propensities.nbytes
        if space.bytes + resolvent.bytes + tables > space.chain.limits.free:
            return np.inf
        return _SUBSTEPS * (1e5 + 20 * space.rates.size + resolvent.work + resolvent.solve_work)

    def cross(
        self, rates_at: Callable[[Floats], Floats], durations: Floats, allowed: float
    ) -> Crossing:
        space, resolvent, (duration,) = self._window.space, self._resolvent, durations.tolist()
        space.chain.limits.spend(self.work(duration))
        row: list[Floats] = []
        tables = iter(rates_at(duration * _SUBSTEP_ENDS))
        for count in range(1, _CROSSINGS + 1):
            vector, flows = self._window.vector, np.zeros(space.exits.size)
            for timed in islice(tables, count):
                resolvent.factor(count / duration, space.weigh(space.table_with(timed)))
                vector, more = resolvent.step(vector)
                flows += more
            earlier, row = row, [vector]
            for back, rough in enumerate(earlier, 1):
                row.append(row[-1] + (row[-1] - rough) * ((count - back) / back))
        change = np.abs(row[-1] - earlier[-1])
        change[WALLED - TALLIES] *= not space.chain.bounds.reflect
        return Crossing(row[-1][None], flows, float(change.sum()), _ROUNDING, _CROSSINGS - 1)
