"""Whether states or generating functions cost less, judged from the moments."""

import math
from typing import NamedTuple

import numpy as np

from rxnlang.expr.nodes import Expr
from rxnlang.expr.operations import evaluate
from rxnlang.numerics.collocation.problem import Integers
from rxnlang.solvers.cme.generating.history import History
from rxnlang.solvers.cme.generating.inversion import periods_for
from rxnlang.solvers.cme.generating.solution import ALLOWED_SHARE, Direction, Solution
from rxnlang.solvers.cme.generating.transform import POINTS_PER_BATCH
from rxnlang.solvers.cme.limits import TooLarge
from rxnlang.support.arrays import Floats

# Work is in updates of a state. Under this, states are as quick as anything, and their error is a
# bound and their joint distribution is at hand.
_LITTLE_WORK = 3e7
# The width of a count, in standard deviations and beyond them.
_DEVIATIONS, _FRINGE = 12.0, 5.0
# For each state: listing it, and holding it with its transitions; and the cost of moving rates.
_LISTING, _STATE_BYTES, _TIMED = 300.0, 300.0, 8.0
_SMALL_START = 10.0
# Elimination does this many operations in the time of one update.
_ELIMINATIONS_PER_UPDATE = 8.0
# For one marginal: the batches, and the steps of each besides a few for every stretch.
_BATCHES, _STEPS, _STEPS_PER_STRETCH = 10.0, 40.0, 3.0
# The frequencies that are evaluated along a wide axis, and the cost of an exponential or a cell.
_NODES, _EXPONENTIAL = 500, 40.0
# The relative error in the phase of the transform, and the number of frequencies that have it.
_PHASE_ROUNDING, _FREQUENCIES = 1e-15, 32.0
# The error on states, for each firing of the busiest one.
_FIRING_ROUNDING = 2e-16


class Costs(NamedTuple):
    """Estimates for all outputs. `rounding` is the L1 error that it adds to a table, by output."""

    states_work: float
    states_fit: bool
    states_rounding: float
    transform_work: float
    rounding: Floats

    def favour_states(self, tol: float) -> bool:
        is_too_fine = self.rounding.max() > max((1 - ALLOWED_SHARE) * tol, self.states_rounding)
        is_cheaper = self.states_work <= max(_LITTLE_WORK, self.transform_work)
        return self.states_fit and bool(is_too_fine or is_cheaper)


def widths_of(solution: Solution) -> Floats:
    """About how many values each species takes, by output and species."""
    deviations = np.sqrt(solution.variances)
    below = np.minimum(solution.means, _DEVIATIONS / 2 * deviations)
    return 1 + below + _DEVIATIONS / 2 * deviations + _FRINGE * (deviations > 0)


def costs_of(solution: Solution) -> Costs:
    history, limits = solution.history, solution.limits
    columns = [history.columns.index(key) for key in history.part.species]
    widths = widths_of(solution)[:, columns]
    sizes = len(history.core_states) * np.exp(np.minimum(np.log(widths).sum(axis=1), 200))
    size = max(float(sizes.max()), len(history.start.states))
    highest = dict(
        zip(history.columns, (solution.means + widths_of(solution) / 2).max(0), strict=True)
    )
    firings, settles = _firings(history, highest)
    if settles:
        # The way from a large start to its ends may have to be listed too.
        values = history.epochs[history.own_epoch].values
        size *= 1 + max(values[key] for key in history.part.species) / _SMALL_START
    band = size / float(widths.max())
    work = size * (_LISTING + firings + settles * band**2 / _ELIMINATIONS_PER_UPDATE)
    fits = size * _STATE_BYTES + 8 * sizes.sum() <= limits.memory and work <= limits.work

    transform = len(columns) * _BATCHES * _batch_work(solution, np.arange(len(history.outputs)))
    transform += _EXPONENTIAL * (len(history.start.states) - 1) * widths.sum()
    # The phase at the highest frequency that matters is about the mean over the deviation.
    deviations = np.sqrt(solution.variances)
    phases = (solution.means / np.maximum(deviations, 1)).max(1, initial=0, where=deviations > 0)
    # An edge or a spike needs as many frequencies as there are counts, but turns no phase.
    rounding = _PHASE_ROUNDING * (math.sqrt(_FREQUENCIES) * (3 + phases) + np.sqrt(widths.max(1)))
    return Costs(work, bool(fits), _FIRING_ROUNDING * firings, transform, rounding)


def table_work(solution: Solution, directions: tuple[Direction, ...], outputs: Integers) -> float:
    """For the joint table of these sums. It is infinite if that does not fit."""
    lows, highs = solution.ranges(directions, outputs)
    try:
        solution.require_room(highs - lows + 1)
    except TooLarge:
        return math.inf
    *others, last = sorted(periods_for((highs - lows + 1).max(axis=0)).tolist())
    points = math.prod(others) * min(last / 2, _NODES + 4 * sum(others))
    cells = math.prod(others) * last + points * len(solution.history.start.states)
    solving = points / POINTS_PER_BATCH * _batch_work(solution, outputs)
    return solving + _EXPONENTIAL * cells * outputs.size


def _batch_work(solution: Solution, outputs: Integers) -> float:
    """The moments have twice the equations of the generating function, and are at hand."""
    passes = solution.moment_solver.passes
    return (_STEPS + _STEPS_PER_STRETCH * passes.stretches_for(outputs)) * passes.step_work / 2


def _firings(history: History, highest: dict[str, float]) -> tuple[float, bool]:
    """About how often the busiest state fires in all, and whether a steady state is sought."""
    spans: dict[tuple[int, int], list[tuple[float, float]]] = {}
    settles = False
    for item in history.stretches:
        if item.latest <= item.start < item.end:
            settles = True
        elif item.start < item.end:
            weight = (item.end - item.start) * (_TIMED if item.is_timed else 1)
            spans.setdefault((item.law, item.epoch), []).append(
                ((item.start + item.end) / 2, weight)
            )
    total = 0.0
    for (law, epoch), each in spans.items():
        times, weights = np.array(each).T
        given, done = {**history.epochs[epoch].values, "t": times}, dict[Expr, Floats]()
        of_core: dict[object, float] = {None: 0.0}
        for move in history.laws[law].moves:
            firings = float((evaluate(move.rate, given, done) * weights).sum())
            if isinstance(move.source, tuple):
                of_core[move.source] = of_core.get(move.source, 0.0) + firings
            else:
                total += firings * (highest[move.source] if move.source else 1)
        total += max(of_core.values())
    return total, settles
