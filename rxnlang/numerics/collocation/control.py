"""The error of a step, and the rescaling between steps."""

import math

import numpy as np

from rxnlang.kernels.compiling import helper, inlined
from rxnlang.numerics.collocation import lanes
from rxnlang.numerics.collocation.lanes import LANES, ROW
from rxnlang.numerics.collocation.problem import COMPLEX_STEP, ErrorControl
from rxnlang.numerics.collocation.system import STAGES, WorkRows
from rxnlang.support.arrays import Floats

# However little a lane matters, it keeps this relative accuracy, so that its steps stay sound.
_LOOSEST = 1e-3
# Scaled variables are near 1 at their largest. One under this is followed no further.
_NEGLIGIBLE = 1e-40
# Smaller values are taken as 0: arithmetic is slow near underflow.
_FLUSHED = 1e-140
_LAST = STAGES - 1

# The rows of the array of notes, which has a column for each lane.
ERROR, LOOSENING, SHARE, FACTOR, STRIKES = range(5)
NOTES = 5


@inlined
def _size(work: Floats, row: int, lane: int) -> float:
    return abs(work[row, lane]) + abs(work[row, LANES + lane])


@helper
def rescale(
    work: Floats, layout: WorkRows, control: ErrorControl, tol: float, notes: Floats
) -> None:
    """Bring the scaled variables near 1, and note how much each lane still matters."""
    first, end, log = control.scaling
    end = end if end > first and control.active[first] else first
    state = layout.state
    for lane in range(LANES):
        largest, share = 0.0, 0.0 if end > first else 1.0
        for row in range(state + first, state + end):
            largest = max(largest, _size(work, row, lane))
        factor = 1 / largest if largest > _FLUSHED and not 0.1 < largest < 10 else 1.0
        if factor != 1:
            work[state + log, lane] -= math.log(factor)
        for row in range(state + first, state + end):
            work[row, lane] *= factor
            work[row, LANES + lane] *= factor
            share = max(share, _size(work, row, lane) / (_size(work, row, 0) + _NEGLIGIBLE))
        notes[FACTOR, lane], notes[SHARE, lane], notes[LOOSENING, lane] = factor, share, 1.0
        if control.has_reference:
            weight = share * math.exp(work[state + log, lane] - work[state + log, 0])
            notes[LOOSENING, lane] = max(1.0, 1 / max(weight, tol / _LOOSEST))


@helper
def measure(
    work: Floats, layout: WorkRows, control: ErrorControl, tol: float, notes: Floats
) -> None:
    """Note each lane's error, as a multiple of what is allowed. It is NaN if a value is."""
    first, end, log = control.scaling
    for lane in range(LANES):
        notes[ERROR, lane] = 0.0
    for variable in range(layout.variables):
        floor = control.floor[variable]
        if not control.active[variable] or floor == math.inf:
            continue
        new, old = variable * STAGES + _LAST, layout.state + variable
        rough, is_scaled = layout.rough + variable, first <= variable < end
        lanes.subtract(work, rough, rough, new)
        reference = max(_size(work, new, 0), _size(work, old, 0)) + _NEGLIGIBLE
        if control.has_reference:
            floor += max(abs(work[new, LANES]), abs(work[old, LANES])) / COMPLEX_STEP
        for lane in range(LANES):
            size = max(_size(work, new, lane), _size(work, old, lane))
            if not is_scaled:
                scale = floor
            elif control.has_reference:
                scale = reference * notes[SHARE, lane] + _FLUSHED
            else:
                scale = size + _NEGLIGIBLE
            allowed = tol * notes[LOOSENING, lane] * scale + control.relative * size
            error = _size(work, rough, lane) / allowed
            if work[new, lane] > control.log_ceiling if variable == log else size > control.ceiling:
                error = math.nan
            if error > notes[ERROR, lane] or error != error:
                notes[ERROR, lane] = error


@helper
def accept(work: Floats, layout: WorkRows, control: ErrorControl) -> None:
    """Move the state to the end of the step, and the shift to the rate of growth there."""
    first, end, _ = control.scaling
    growth = layout.residuals
    norm, derivative, spare = growth + 1, growth + 2, growth + 3
    if end > first and control.active[first]:
        lanes.fill(work, growth, 0.0)
        lanes.fill(work, norm, _FLUSHED)
        for variable in range(first, end):
            lanes.fill(work, derivative, 0.0)
            for stage in range(STAGES):
                lanes.subtract(work, spare, variable * STAGES + stage, layout.state + variable)
                lanes.add_product(work, derivative, layout.tableau + _LAST * STAGES + stage, spare)
            new = variable * STAGES + _LAST
            lanes.conjugate(work, spare, new, new)
            lanes.add_product(work, growth, spare, derivative)
            lanes.add_product(work, norm, spare, new)
        lanes.divide(work, growth, growth, norm)
        for row in range(layout.variables * STAGES, (layout.variables + 1) * STAGES):
            lanes.add(work, row, row, growth)
    for variable in range(layout.variables):
        for part in range(ROW if control.active[variable] else 0):
            value = work[variable * STAGES + _LAST, part]
            work[layout.state + variable, part] = 0.0 if abs(value) < _FLUSHED else value


def new_notes() -> Floats:
    return np.zeros((NOTES, LANES))
