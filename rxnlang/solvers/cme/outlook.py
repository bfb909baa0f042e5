"""Looks ahead as a window grows, so that a hopeless problem is refused early."""

import math
from contextlib import suppress

import numpy as np

from rxnlang.network.errors import RxnError, SimulationError
from rxnlang.network.features import CHANGING, features_of
from rxnlang.network.network import Network
from rxnlang.runtime.interpreter import Floats
from rxnlang.solvers.cme.chain import Chain, Stops
from rxnlang.solvers.cme.exploring import bytes_per_state
from rxnlang.solvers.cme.runaway import diverges
from rxnlang.solvers.cme.space import ESCAPED, Space

_FORECAST_BYTES = 5e7
_EXPLOSION_AT = 2000
# The window of a normal distribution reaches about this many standard deviations.
_RADIUS = 5.5


class Outlook:
    """The solver keeps `now` up to date, and `horizon`, up to which the rates stay as they are."""

    def __init__(self, chain: Chain, times: Floats) -> None:
        self.now, self.horizon, self._until = 0.0, 0.0, float(times[-1])
        # The rate equations know nothing of bounds, or of conditions that end a path.
        self._has_forecast = chain.bounds.are_given or chain.stops != Stops()
        self._checked_width = math.inf if self._has_forecast else _EXPLOSION_AT / 4

    def review(self, space: Space) -> None:
        if space.extents.max(initial=0) > 4 * self._checked_width and self.now < self.horizon:
            self._checked_width = space.extents.max()
            _refuse_explosion(space, self.horizon - self.now)
        if space.bytes > _FORECAST_BYTES and not self._has_forecast:
            self._has_forecast = True
            refuse_forecast(space.chain, np.linspace(0, self._until, 9)[1:])

    def travel(self, chain: Chain, duration: float) -> float:
        """The standard deviations moved in a duration, at the pace that linear noise ends with.

        It is 0 where linear noise cannot tell, or would have to go through every event again.
        """
        if chain.bounds.are_given or features_of(chain.network).keys() & CHANGING:
            return 0.0
        means, covariances = spreads(chain.network, self.now + duration * np.array([0.99, 1.0]))
        widths = np.sqrt(1 + covariances[-1].diagonal())
        return float((100 * np.abs(means[-1] - means[0]) / widths).max(initial=0.0))


def _refuse_explosion(space: Space, left: float) -> None:
    """Refuse if the rate equations blow up, in the time left, from the window's far edge."""
    chain, beyond = space.chain, space.ends[space.fates == ESCAPED]
    if len(beyond) and diverges(chain, beyond[beyond.sum(axis=1).argmax()], left):
        key = chain.columns[int(space.extents.argmax())]
        raise SimulationError(
            f"'{key}' explodes: some cells reach counts beyond any limit in the time asked for",
            "Stop earlier, add what limits it, or give bounds to see how much is lost.",
            chain.network.quantities[key].span,
        )


def refuse_forecast(chain: Chain, times: Floats | None) -> None:
    """Refuse if the linear-noise approximation foresees far more states than fit."""
    # Linear noise grows without limit along an oscillation, or away from a saddle.
    axes = [
        np.minimum(np.linalg.eigvalsh(covariance), 4 * np.sort(mean))
        for mean, covariance in zip(*spreads(chain.network, times), strict=True)
    ]
    refuse_ellipsoids(chain, axes)


def refuse_ellipsoids(chain: Chain, axes: list[Floats]) -> None:
    """Refuse if a normal distribution with any of these sets of variances is far too wide."""
    for variances in axes:
        widths = _RADIUS * np.sqrt(variances[variances > 0.25])
        ball = widths.size / 2 * math.log(math.pi) - math.lgamma(widths.size / 2 + 1)
        states = math.exp(min(ball + np.log(widths).sum(), 600))
        needed = states * bytes_per_state(chain)
        if needed > 2 * chain.limits.free:
            raise chain.limits.too_large(needed, f"an estimated {states:.1g} states")


def spreads(network: Network, times: Floats | None) -> tuple[Floats, Floats]:
    """The species' means and covariances by linear noise, at each time. Zeros if it fails."""
    from rxnlang.solvers.lna import lna

    species, count = list(network.species_index), len(network.species)
    with suppress(RxnError):
        noise = lna(network, times).to_xarray().sel(species=species)
        if "covariance" in noise:
            covariances = noise["covariance"].sel(species_2=species).values
            return noise["mean"].values.reshape(-1, count), covariances.reshape(-1, count, count)
    return np.zeros((1, count)), np.zeros((1, count, count))
