"""What the drift says of places that a window has not reached.

A truncation between two modes shows no outflow, so every fixed point of the rate equations is
covered from the outset.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.expr.operations import evaluate
from rxnlang.network.names import free_name
from rxnlang.network.network import Network
from rxnlang.solvers.cme.divergence import diverges
from rxnlang.solvers.cme.space.bounds import Bounds
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.cme.space.enumeration import bytes_per_state, flood
from rxnlang.solvers.cme.space.expansion import first_space, spread_space
from rxnlang.solvers.cme.space.states import StateSpace
from rxnlang.solvers.cme.stationary.width import standard_deviations
from rxnlang.solvers.discontinuities import switches_in
from rxnlang.solvers.ode.steady.multistart import search_fixed_points
from rxnlang.support.arrays import Floats, States

_DEVIATIONS = 7


class Points(NamedTuple):
    """Fixed points. Where it is known, `leads_away` says if counts grow for ever past each."""

    counts: Floats
    stable: NDArray[np.bool_]
    leads_away: NDArray[np.bool_] | None = None


class Landscape:
    """It seeks the fixed points, unless they are `known`."""

    def __init__(
        self, chain: MarkovChain, states: States, weights: Floats, known: Points | None
    ) -> None:
        self._chain, self._starts = chain, states
        self._species = list(chain.network.species_index)
        chain.limits.spend(1e6 * len(self._species) ** 2)
        centre = np.average(states, axis=0, weights=weights)
        network = chain.network.with_values(chain.values_with(centre))
        points, self._stable, self._leads_away = known or fixed_points(network)
        self._points = np.clip(points, chain.bounds.low, chain.bounds.high)
        self.has_valleys = len(self._points) > 1

    def first_space(self) -> tuple[StateSpace, States]:
        """A space to grow from, and the start states, or one from which the limit is the same."""
        chain, starts = self._chain, self._starts
        if not self.has_valleys:
            near = self._shortcut()
            if near is None:
                return first_space(chain, starts), starts
            deviations = standard_deviations(chain, self._points[0])
            # Linear noise has no limit as a point loses its stability.
            reach = _DEVIATIONS * np.minimum(deviations, 1 + self._points[0] / 3)
            return spread_space(chain, near, reach), near
        corners = np.concatenate([self._points, starts[:, : len(self._species)]])
        low, high = corners.min(axis=0), corners.max(axis=0)
        longest = float((high - low).max())
        chain.limits.need(
            longest * bytes_per_state(chain), f"over {longest:,.0f} states to span its modes"
        )
        box = Bounds(
            np.maximum(low - 2 * np.sqrt(low), chain.bounds.low).astype(np.int64),
            np.minimum(high + 2 * np.sqrt(high) + 3, chain.bounds.high).astype(np.int64),
        )
        return StateSpace(chain, flood(chain, starts, within=box)), starts

    def valley(self, space: StateSpace, probabilities: Floats) -> float:
        """The least probability around an unstable point between modes: paths there weigh them."""
        lowest = 1.0
        for point in self._points[~self._stable] if self._stable.sum() > 1 else ():
            distances = _distances(space, point)
            around = probabilities[distances <= distances.min() + 1].max()
            lowest = min(lowest, around) if around > 1e-100 else lowest
        return lowest

    def way_out(self, space: StateSpace) -> str | None:
        """A species that grows for ever past an unstable point, which noise must one day cross."""
        chain, known = self._chain, self._leads_away
        for row in () if chain.bounds.are_given else np.flatnonzero(~self._stable):
            point = self._points[row]
            if _distances(space, point).min() < 3 and (
                leads_away(chain, point) if known is None else known[row]
            ):
                return self._species[int(point.argmax())]
        return None

    def _shortcut(self) -> States | None:
        """A state near the only fixed point, which whole numbers of moves reach from the start.

        If every reaction goes on there, each move can be undone, and the way there has no say.
        """
        chain, starts = self._chain, self._starts
        if len(starts) > 1 or not len(self._points) or chain.varying:
            return None
        rates = chain.propensities
        point = np.append(self._points[0], [0.0] * chain.has_phase)
        given = {**chain.values, **dict(zip(chain.columns, point, strict=True))}
        if (
            not self._stable[0]
            or (np.abs(point - starts[0]) < 30).all()
            or switches_in(rates, corners=False)
            or not all(evaluate(rate, given) > 1e-9 for rate in rates)
        ):
            return None
        basis = chain.moves.steps[:0]
        for step in sorted(chain.moves.steps, key=lambda step: np.abs(step).sum())[:1000]:
            if np.linalg.matrix_rank(np.vstack([basis, step])) > len(basis):
                basis = np.vstack([basis, step])
        firings = np.linalg.lstsq(basis.T, point - starts[0])[0]
        near = starts + np.rint(firings).astype(np.int64) @ basis
        return near if (chain.bounds.hold(near) & chain.is_real(near)).all() else None


def _distances(space: StateSpace, point: Floats) -> Floats:
    """Of each state from a point, in Poisson standard deviations."""
    return np.linalg.norm((space.states[:, : point.size] - point) / np.sqrt(point + 1), axis=1)


def leads_away(chain: MarkovChain, point: Floats) -> bool:
    # The propensities, as x*(x - 1) for x^2, balance a little beyond the rate equations.
    return diverges(chain, 1.001 * point + 3 * (point > 1), None)


def fixed_points(network: Network) -> Points:
    """The fixed points with the start's conserved totals."""
    found = search_fixed_points(network)
    points = np.array([found[key].values for key in network.species_index]).T
    stable = found[free_name("stable", [*network.species_index, *network.observables])]
    return Points(points, stable.values)
