"""Finds a pulse whose time or shape depends on the state, between the times that a step looks at.

`Signals` cuts time into pieces for one state only, and does not look inside `max`, `min` or `abs`.
"""

from typing import Any

import numpy as np

from rxnlang.expr.intervals import enclose
from rxnlang.expr.nodes import Expr, names_in, walk
from rxnlang.expr.operations import evaluate, expand_macros
from rxnlang.network.network import Network
from rxnlang.solvers.cme import costs
from rxnlang.solvers.cme.space.states import StateSpace
from rxnlang.solvers.discontinuities import ENDS, HIDDEN, is_curve
from rxnlang.support.arrays import Floats

_BATCH = 2500
_MOST_UNCHECKED = 1000


class Pulses:
    def __init__(self, network: Network, rates: list[Expr]) -> None:
        species = network.species_index.keys()
        self._parts = [
            node
            for node in walk(expand_macros(rate) for rate in rates if _uses_time(rate))
            if "t" in (names := names_in(node))
            and names & species
            and (is_curve(node, _uses_time) or node.op in ("min", "max", "abs"))
        ]
        done: dict[Expr, tuple[Expr, Expr]] = {}
        self._bounds = [enclose(part, {"t": ENDS}, done) for part in self._parts]
        self._least, self._most = np.full((2, len(self._parts)), [[np.inf], [-np.inf]])
        self._unchecked = 0

    def forbid(self, space: StateSpace, times: Floats, instant: float) -> bool:
        """Whether a step that looks at these times must be shorter.

        One no longer than an `instant` passes, as it must to cross a pole in a part of a rate.
        """
        if not (self._parts and self._may_hide(space, times)):
            self._unchecked = 0
            return False
        self._unchecked += times[-1] - times[0] <= instant
        return times[-1] - times[0] > instant or self._unchecked > _MOST_UNCHECKED

    @np.errstate(all="ignore")
    def _may_hide(self, space: StateSpace, times: Floats) -> bool:
        """Whether a part of a rate may stray far from its values at these times, in any state."""
        # The even rows are the times themselves, and the odd ones the gaps between them.
        twice, hidden = np.repeat(times, 2)[:, None], np.zeros(len(self._parts))
        ends = {"t": times[:, None], ENDS[0].value: twice[:-1], ENDS[1].value: twice[1:]}
        space.chain.limits.spend(costs.pulse_search(len(self._parts), twice.size * space.size))
        for first in range(0, space.size, _BATCH):
            given = {**space.chain.given(space.states[first : first + _BATCH]), **ends}
            done: dict[Expr, Any] = {}
            for row, (part, bounds) in enumerate(zip(self._parts, self._bounds, strict=True)):
                seen = evaluate(part, given, done)
                shape = len(twice) - 1, seen.shape[1]
                low, high = (np.broadcast_to(evaluate(end, given, done), shape) for end in bounds)
                # Bounds that are loose at a single time, as for hill(0*t, 1, 2), show nothing.
                seen = np.where(np.isfinite(seen) & (low[::2] == high[::2]), seen, np.nan)
                self._least[row] = np.fmin.reduce(seen, None, initial=self._least[row])
                self._most[row] = np.fmax.reduce(seen, None, initial=self._most[row])
                under, over = np.minimum(seen[:-1], seen[1:]), np.maximum(seen[:-1], seen[1:])
                strays = np.fmax(under - low[1::2], high[1::2] - over)
                hidden[row] = np.fmax.reduce(strays, None, initial=hidden[row])
        reach = np.maximum(self._most - self._least, 1e-9 * np.abs(self._most))
        return bool((hidden > HIDDEN * reach).any())


def _uses_time(expr: Expr) -> bool:
    return "t" in names_in(expr)
