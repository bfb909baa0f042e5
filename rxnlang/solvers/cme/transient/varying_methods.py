"""The two methods for rates that vary smoothly, behind one interface."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from rxnlang.numerics.ctmc.extrapolation import ROWS, SUBSTEP_ENDS, extrapolated_step
from rxnlang.numerics.ctmc.pattern import StepEstimate
from rxnlang.numerics.ctmc.resolvent import Resolvent
from rxnlang.numerics.ctmc.time_varying import NODES, PolynomialStep, VaryingRates
from rxnlang.solvers.cme import costs
from rxnlang.solvers.cme.space.states import StateSpace
from rxnlang.solvers.cme.transient.projection import Projection, pattern_of
from rxnlang.solvers.cme.transient.step_control import StepController
from rxnlang.support.arrays import Floats

# The table of the propensities that use t, at each of some times since the step began.
TablesAtTimes = Callable[[Floats], Floats]


class VaryingMethod(Protocol):
    """`step` is the duration to try next. A step sees the rates at its `nodes`, as shares of it.

    Without `has_outputs`, it gives a vector only at its end.
    """

    step: float
    nodes: Floats
    has_outputs: bool

    def longest(self) -> float: ...

    def work(self, duration: float) -> float: ...

    def take(self, tables: TablesAtTimes, durations: Floats, allowed: float) -> StepEstimate | None:
        """None if the rates have risen so much that the step is now beyond the `longest`."""


class PolynomialUniformization:
    def __init__(self, projection: Projection, controller: StepController) -> None:
        self.step, self.nodes, self.has_outputs = np.inf, NODES, True
        self._projection, self._controller = projection, controller
        self._shapes, self._rate = 1, projection.uniformization.rate

    def longest(self) -> float:
        return self._controller.duration(self._rate)

    def work(self, duration: float) -> float:
        uniformization = self._projection.uniformization
        return costs.polynomial_step(uniformization, self._rate * duration, self._shapes)

    def take(self, tables: TablesAtTimes, durations: Floats, allowed: float) -> StepEstimate | None:
        projection, duration = self._projection, float(durations[-1])
        rates, seen = _varying_rates(projection.space), tables(duration * NODES)
        step = PolynomialStep(projection.uniformization, rates, seen, duration, allowed)
        self._shapes, self._rate = step.shapes, step.rate
        if duration > 2 * self.longest():
            return None
        projection.limits.spend(self.work(duration))
        rounding = float(np.spacing(projection.space.chain.values["t"]))
        return step.take(projection.vector, durations, rounding)


class ExtrapolatedEuler:
    def __init__(self, projection: Projection) -> None:
        self.step, self.nodes, self.has_outputs = np.inf, np.linspace(0, 1, ROWS + 1), False
        self._projection = projection
        self._space: StateSpace | None = None

    def longest(self) -> float:
        return np.inf

    def work(self, duration: float) -> float:
        resolvent, space = self._resolvent(), self._projection.space
        tables = SUBSTEP_ENDS.size * space.generator.propensities.nbytes
        if space.bytes + resolvent.bytes + tables > space.chain.limits.free:
            return np.inf
        return costs.extrapolated_step(resolvent)

    def take(self, tables: TablesAtTimes, durations: Floats, allowed: float) -> StepEstimate:
        projection, (duration,) = self._projection, durations.tolist()
        projection.limits.spend(costs.extrapolated_step(self._resolvent()))
        rates = map(_varying_rates(projection.space).whole, tables(duration * SUBSTEP_ENDS))
        return extrapolated_step(self._resolvent(), rates, projection.vector, duration)

    def _resolvent(self) -> Resolvent:
        if self._space is not self._projection.space:
            self._space = self._projection.space
            self._latest = Resolvent(pattern_of(self._space), self._space.states)
        return self._latest


def _varying_rates(space: StateSpace) -> VaryingRates:
    return VaryingRates(
        lambda timed: space.generator.weigh(space.generator.table_with(timed)),
        lambda timed: space.generator.weigh(space.generator.table_with(timed, alone=True)),
    )
