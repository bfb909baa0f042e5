"""Foresees from linear noise how many states a problem needs, so as to refuse it early."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rxnlang.equations.conservation import conservation
from rxnlang.expr.intervals import enclose, named_ranges
from rxnlang.expr.nodes import apply, names_in, total
from rxnlang.expr.operations import evaluate
from rxnlang.network.features import CHANGING, features_of
from rxnlang.network.network import Network
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.cme.space.enumeration import bytes_per_state
from rxnlang.solvers.cme.widths import ellipsoid_states, normal_states, poisson_states
from rxnlang.support.arrays import Floats, States
from rxnlang.support.errors import RxnError

# Below this many bytes and this much work, a forecast would cost more than it could save.
_WATCHED_BYTES, _WATCHED_WORK = 5e7, 5e8
# It can be far out, so it must pass the limit on memory many times over while the states are few.
_DOUBT, EARLY_DOUBT = 2.0, 1e4
# Each look goes this many times as far as the last, at these shares of the way.
_FARTHER, _SHARES = 8.0, np.append(0, np.geomspace(1 / 64, 1, 37))
_SHARES_TO_DOUBLE = 6
# For each state, no method moves a peak by its standard deviation with less work than this.
_WORK_PER_WIDTH = 2000
_MOST_SPECIES_FOR_NOISE = 100


class Look(NamedTuple):
    """At each of some times (rows), each species' mean and variance, and the number of states."""

    means: Floats
    variances: Floats
    sizes: Floats


class Spreads(NamedTuple):
    """The species' moments at each time. Without `covariances`, they count as independent."""

    means: Floats
    variances: Floats
    covariances: Floats | None


class Forecast:
    def __init__(self, chain: MarkovChain, start: tuple[States, Floats], tol: float) -> None:
        self._chain, self._tol = chain, tol
        self._values = chain.values_with(np.average(start[0], axis=0, weights=start[1]))
        self._looks: list[Look] = []

    @cached_property
    def network(self) -> Network:
        """The chain's, starting from the mean of the start."""
        network = self._chain.network
        following = network.derived if network.events else {}
        return network.with_values({k: v for k, v in self._values.items() if k not in following})

    @cached_property
    def _strides(self) -> tuple[States, States]:
        """Along each axis, the greatest common divisor of the steps, and the longest step."""
        steps = self._chain.moves.steps[:, : len(self.network.species)]
        longest = np.maximum(steps.max(axis=0, initial=1), -steps.min(axis=0, initial=0))
        return np.gcd.reduce(steps, axis=0).clip(1), longest

    @contextmanager
    def watching(self, now: Callable[[], float], until: float) -> Iterator[None]:
        """Refuse what would be too much on the way to `until`. If that is infinite, states stay."""
        limits = self._chain.limits

        def check_memory() -> None:
            for look in self._course(now(), until):
                passed = self._moves(look).sum(axis=0).max() if until == math.inf else 0.0
                self._check_states(max(look.sizes.max(), passed))

        def check_work() -> None:
            for look in self._course(now(), until):
                self._check_states(look.sizes.max(), EARLY_DOUBT)
                limits.foresee(self._travel_work(look))

        with (
            limits.forecasting(check_memory, size=_WATCHED_BYTES),
            limits.forecasting(check_work, work=_WATCHED_WORK),
        ):
            yield

    def check_steady(self, doubt: float = _DOUBT) -> None:
        self._check_states(self._states(spreads(self.network, None), 1).max(), doubt)

    def check_cycle(self, point: Floats) -> None:
        """An oscillation has no linear noise, but is hardly narrower than Poisson's."""
        free = list(conservation(self.network).independent)
        self._check_states(ellipsoid_states(point[free] / 2, self._tol))

    def _check_states(self, states: float, doubt: float = _DOUBT) -> None:
        limits, needed = self._chain.limits, states * bytes_per_state(self._chain)
        if needed > doubt * limits.free:
            raise limits.foreseen(needed, f"an estimated {states:.1g} states")

    def _course(self, now: float, until: float) -> Iterator[Look]:
        """Ever longer looks, until nothing changes any more or paths may end. Each is made once."""
        chain, widest = self._chain, np.zeros(1)
        if self._looks or chain.bounds.are_given:
            yield from self._looks
            return
        given = {**chain.values, **self._values}
        pace = float(evaluate(total(chain.propensities), given))
        horizon = min(until, max(_FARTHER * now, 10 / pace if pace > 0 else math.inf))
        changes = features_of(self.network).keys() & CHANGING
        while 0 < horizon < math.inf:
            means, variances, _ = noise = spreads(self.network, horizon * _SHARES)
            count = self._until_stopped(means, variances, horizon * _SHARES)
            # A mean that is owed to cells rarer than `tol` says nothing of the others.
            is_rare = (means >= 1) & (10 * self._tol * variances > means**2)
            count = int(np.flatnonzero(is_rare.any(axis=1)).min(initial=count))
            if count:
                sizes = self._states(noise, count)
                self._looks.append(Look(means[:count], variances[:count], sizes))
                yield self._looks[-1]
            earlier, widest = widest, np.minimum(variances, means**2).max(axis=0)
            has_settled = not changes and (widest <= 1.1 * earlier + 1e-12).all()
            if count < _SHARES.size or horizon == until or has_settled:
                return
            horizon = min(until, _FARTHER * horizon)

    def _states(self, noise: Spreads, count: int) -> Floats:
        """At the first `count` times."""
        # A count that moves in tens takes only every tenth value.
        gaps = self._strides[0]
        means, covariances = noise.means[:count] / gaps, noise.variances[:count] / gaps**2
        if noise.covariances is not None:
            covariances = noise.covariances[:count] / np.outer(gaps, gaps)
        halfway = (np.arange(len(means)) - _SHARES_TO_DOUBLE).clip(0)
        moved = np.abs(means - means[halfway]).max(axis=1)
        rows = zip(means, covariances, moved, strict=True)
        sizes = np.array([normal_states(*row, self._tol) for row in rows])
        if noise.covariances is not None:
            sizes[-1] = max(sizes[-1], poisson_states(means[-1], covariances[-1], self._tol))
        return sizes

    def _moves(self, look: Look) -> Floats:
        """The fewest firings that take each mean from one time to the next."""
        are_known = not self._chain.varying and not self.network.events
        return are_known * np.abs(np.diff(look.means, axis=0)) / self._strides[1]

    def _travel_work(self, look: Look) -> float:
        """That of following a peak, if its path has too many states for one leap to cover."""
        moves, (means, variances, sizes) = self._moves(look), look
        if moves.sum(axis=0).max() * bytes_per_state(self._chain) < self._chain.limits.free:
            return 0.0
        widths = np.sqrt(1 + np.maximum(variances[1:], variances[:-1]))
        work = np.minimum(moves, _WORK_PER_WIDTH * np.abs(np.diff(means, axis=0)) / widths)
        return float(work.max(axis=1) @ np.minimum(sizes[1:], sizes[:-1]))

    def _until_stopped(self, means: Floats, variances: Floats, times: Floats) -> int:
        """How many of the times come before a condition could well end a path."""
        chain, network = self._chain, self.network
        condition, reach = apply("or", *chain.stops), 1 + 5 * np.sqrt(variances)
        if network.events and names_in(condition) - {"t", *network.species_index}:
            return 0
        lows = np.minimum.accumulate(
            np.column_stack([(means - reach).clip(0), times[: len(means)]])
        )
        highs = np.maximum.accumulate(np.column_stack([means + reach, times[: len(means)]]))
        given, ranges = dict[str, Any](chain.values), named_ranges([*network.species_index, "t"])
        for column, (low, high) in enumerate(ranges.values()):
            given[low.value], given[high.value] = lows[:, column], highs[:, column]
        possible = evaluate(enclose(condition, ranges)[1], given)
        return int(np.count_nonzero(np.broadcast_to(possible, len(means)) == 0))


def spreads(network: Network, times: Floats | None) -> Spreads:
    """By linear noise, at each time. Zeros if it fails.

    For very many species that would be slow, and the variances are a low guess.
    """
    from rxnlang.solvers.lna import lna
    from rxnlang.solvers.ode import ode

    species, count = list(network.species_index), len(network.species)
    with suppress(RxnError):
        if count > _MOST_SPECIES_FOR_NOISE:
            path, start = ode(network, times), network.values()
            means = np.array([path.variables[key].values for key in species]).T.reshape(-1, count)
            moved = np.minimum(means, np.abs(means - [start[key] for key in species]))
            return Spreads(means, _least_variances(network, moved), None)
        noise = lna(network, times).to_xarray().sel(species=species)
        if "covariance" in noise:
            covariances = noise["covariance"].sel(species_2=species).values
            covariances = covariances.reshape(-1, count, count)
            variances = covariances.diagonal(axis1=1, axis2=2).clip(0)
            return Spreads(noise["mean"].values.reshape(-1, count), variances, covariances)
    return Spreads(np.zeros((1, count)), np.zeros((1, count)), None)


def _least_variances(network: Network, means: Floats) -> Floats:
    """Half of Poisson's, but none for the largest counts, one for each conservation law."""
    variances = means / 2
    largest = np.argsort(means)[:, len(conservation(network).independent) :]
    np.put_along_axis(variances, largest, 0.0, axis=1)
    return variances
