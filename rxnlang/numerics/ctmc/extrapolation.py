"""Extrapolated implicit Euler, for stiff rates that vary: its cost does not grow with the rates.

A step is taken in 1, 2, 3, ... substeps, and the results are extrapolated to substeps of no length
by Aitken and Neville's table. The change that the table's last row makes is the error estimate.
"""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from rxnlang.numerics.ctmc.pattern import NO_SINK, ExitFlows, StepEstimate
from rxnlang.numerics.ctmc.resolvent import Resolvent
from rxnlang.support.arrays import Floats

# More rows would magnify the rounding beyond _ROUNDING.
ROWS, _ROUNDING = 8, 1e-11
# The shares of a step at which its rates are needed, in the order of their use.
SUBSTEP_ENDS = np.concatenate([np.arange(1, n + 1) / n for n in range(1, ROWS + 1)])


def extrapolated_step(
    resolvent: Resolvent, rates: Iterable[Floats], start: Floats, duration: float
) -> StepEstimate:
    """`rates` gives those of the transitions at each of the SUBSTEP_ENDS.

    A probability that is smaller than its own error is given as 0.
    """
    pattern, rates = resolvent.pattern, iter(rates)
    row: list[Floats] = []
    for count in range(1, ROWS + 1):
        vector, flows = start, np.zeros(pattern.exits.size)
        for current in islice(rates, count):
            resolvent.factor(count / duration, current)
            vector, more = resolvent.step(vector)
            flows += more
        earlier, row = row, [vector]
        for back, rough in enumerate(earlier, 1):
            row.append(row[-1] + (row[-1] - rough) * ((count - back) / back))
    result, change = row[-1], np.abs(row[-1] - earlier[-1])
    if pattern.blocked != NO_SINK:
        change[pattern.size + pattern.blocked] = 0.0
    noise = np.flatnonzero((np.abs(result) < change)[: pattern.size])
    error = float(change.sum() + np.abs(result[noise]).sum())
    result[noise] = 0.0
    return StepEstimate(result[None], ExitFlows(flows, flows), error, _ROUNDING, ROWS - 1)
