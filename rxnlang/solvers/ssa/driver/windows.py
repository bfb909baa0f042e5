"""Windows of time, short enough that rates vary little and no condition can turn unseen."""

import math

from rxnlang.kernels.compiling import inlined
from rxnlang.solvers.ssa.driver.layout import (
    EVENT,
    EXCESS,
    FROM,
    MISSES,
    STEP_TO,
    TO,
    WIDTH,
    WINDOW,
    Plan,
    run_block,
)
from rxnlang.solvers.ssa.driver.variables import bound_variables, least_width
from rxnlang.support.arrays import Floats

# After this many thinned candidates the window no longer suits the state.
MAX_MISSES = 40
# The next window aims at this share of the excess that is allowed, and grows by this at most.
_AIM, _MOST_GROWTH, _WIDEST = 0.6, 8.0, 1e300
# Past an instant at which a condition turned, the width to try is this many least widths.
_AFTER_AN_INSTANT = 1e9


@inlined
def open_window(plan: Plan, r: Floats, time: float) -> bool:
    """Choose a window from `time`, without regard to output times. False if none is short enough.

    That happens at the very moment at which a condition turns, and where a rate is singular.
    """
    limit = min(r[EVENT], r[STEP_TO]) if plan.variables.size else r[EVENT]
    least = least_width(time)
    width, growth = max(r[WIDTH], least), _MOST_GROWTH
    r[MISSES] = 0.0
    while True:
        r[FROM], r[TO] = time, min(time + width, limit)
        bound_variables(plan, r)
        run_block(plan, WINDOW, r)
        excess = run_block(plan, EXCESS, r)
        if excess <= 1.0:
            # The excess grows with the square of the width.
            r[WIDTH] = min(width * min(growth, math.sqrt(_AIM / abs(excess))), _WIDEST)
            return True
        if width <= least:
            r[WIDTH] = _AFTER_AN_INSTANT * least
            return False
        width, growth = max(0.5 * min(width, limit - time), least), 1.0
