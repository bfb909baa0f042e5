"""Looks ahead as a window grows, so that an explosion is refused early."""

import math

from rxnlang.solvers.cme.divergence import diverges
from rxnlang.solvers.cme.space.chain import MarkovChain, StopConditions
from rxnlang.solvers.cme.space.states import ESCAPED, StateSpace
from rxnlang.support.errors import SimulationError

_EXPLOSION_AT = 2000


class Outlook:
    """The solver keeps `now` up to date, and `horizon`, up to which the rates stay as they are."""

    def __init__(self, chain: MarkovChain) -> None:
        self.now = self.horizon = 0.0
        # The rate equations know nothing of bounds, or of conditions that end a path.
        is_free = not chain.bounds.are_given and chain.stops == StopConditions()
        self._checked_width = _EXPLOSION_AT / 4 if is_free else math.inf

    def review(self, space: StateSpace) -> None:
        if space.extents.max(initial=0) > 4 * self._checked_width and self.now < self.horizon:
            self._checked_width = space.extents.max()
            _refuse_explosion(space, self.horizon - self.now)


def _refuse_explosion(space: StateSpace, left: float) -> None:
    """Refuse if the rate equations blow up, in the time left, from the window's far edge."""
    chain, beyond = space.chain, space.ends[space.fates == ESCAPED]
    if len(beyond) and diverges(chain, beyond[beyond.sum(axis=1).argmax()], left):
        key = chain.columns[int(space.extents.argmax())]
        raise SimulationError(
            f"'{key}' explodes: some cells reach counts beyond any limit in the time asked for",
            "Stop earlier, add what limits it, or give bounds to see how much is lost.",
            chain.network.quantities[key].span,
        )
