"""Measures stationary noise by watching simulated runs, after they have forgotten their start."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft, rfftfreq

from rxnlang.network.network import Network
from rxnlang.solvers.ode.equations import equations_of
from rxnlang.solvers.ode.steady.relax import RestlessError, come_to_rest, quickest
from rxnlang.solvers.ode.system import System
from rxnlang.solvers.ssa import simulate
from rxnlang.support.arguments import as_count, as_positive, as_seed
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import SimulationError
from rxnlang.support.progress import progress

MAX_SAMPLES = 20_000_000
_BATCH_SAMPLES = 2_000_000
_PILOT_RUNS, _PILOT_POINTS, _PILOT_ROUNDS = 32, 256, 7
_ORIGINS = 64
# Sampling at this share of the fastest period or lifetime keeps aliasing under 1%.
_FINENESS = 0.3


class Watcher:
    """Without a `duration`, trial runs lengthen it until correlations die out well within it."""

    def __init__(self, network: Network, runs: int, seed: int | None, duration: float | None):
        self._network, self._runs, self._seed = network, as_count("runs", runs), as_seed(seed)
        if self._runs < 2:
            raise ValueError("runs must be at least 2, and a few hundred give a smooth result")
        self._random = np.random.default_rng(self._seed)
        self._names = [*network.species_index, *network.observables]
        self._system = System(equations_of(network), network.values())
        self._duration = (
            self._first_guess() if duration is None else as_positive("duration", duration)
        )
        for _ in range(_PILOT_ROUNDS):
            pilot = self._paths(np.linspace(0, self._duration, _PILOT_POINTS), _PILOT_RUNS)
            self._centre = pilot.mean((1, 2), keepdims=True)
            if duration is not None or _forgets(pilot - self._centre):
                self._typical = pilot[: self._system.size, :, -1].T.copy()
                return
            self._duration *= 3
        raise SimulationError(
            f"the runs still remember their past after a time of {self._duration / 3:.3g}",
            "The model may have no steady state. To measure it anyway, give duration=.",
        )

    def settings(self) -> dict[str, Any]:
        chosen = {"runs": self._runs, "seed": self._seed, "duration": self._duration}
        return {"method": "simulation", **chosen}

    def power(self, omega: Floats) -> Floats:
        """The mean periodogram under a Hann window, as (omega, name)."""
        fastest = np.median([1 / quickest(self._system, state) for state in self._typical])
        gap = _FINENESS / max(omega.max(), fastest, _PILOT_POINTS / self._duration)
        points = self._affordable(self._duration / gap)
        window, padded = np.hanning(points), next_fast_len(4 * points)
        frequencies = 2 * np.pi * rfftfreq(padded, gap)
        kept = np.searchsorted(frequencies, omega.max()) + 1
        sums = squares = np.zeros(1)
        for deviations in self._batches(np.arange(points, dtype=np.float64) * gap):
            transforms = rfft(deviations * window, padded)[..., :kept]
            sums, squares = sums + transforms.sum(1), squares + (np.abs(transforms) ** 2).sum(1)
        # The variance across runs, so that an error in the mean adds no power near omega = 0.
        power = (squares - np.abs(sums) ** 2 / self._runs) / (self._runs - 1)
        power *= gap / (window**2).sum()
        return np.array([np.interp(omega, frequencies[:kept], row) for row in power]).T

    def autocovariance(self, lags: Floats) -> Floats:
        """As (lag, name), averaged over runs and over origins in each. `lags` start at 0."""
        self._affordable(_ORIGINS * len(lags))
        wanted = np.add.outer(lags, np.linspace(0, self._duration, _ORIGINS))
        offsets, places = np.unique(self._duration + wanted, return_inverse=True)
        sums = products = np.zeros(1)
        for deviations in self._batches(offsets - self._duration):
            paired = deviations[..., places.reshape(wanted.shape)]
            sums = sums + paired.sum((1, 3))
            products = products + np.einsum("nrlo,nro->nl", paired, paired[:, :, 0])
        means = sums / (self._runs * _ORIGINS)
        return (products / (self._runs * _ORIGINS) - means * means[:, :1]).T

    def _first_guess(self) -> float:
        try:
            rest = come_to_rest(self._system.equations, self._network.values())
        except RestlessError:
            return 100 * quickest(self._system, self._system.start)
        decay = -rest.leading.real
        return 40 / decay if 0 < decay < np.inf else 100 * quickest(rest.system, rest.state)

    def _affordable(self, points: float) -> int:
        if points * len(self._names) > MAX_SAMPLES:
            raise ValueError(
                f"this would take {points:,.0f} samples of each run: "
                "ask for lower frequencies or fewer lags, or give a shorter duration"
            )
        return int(points)

    def _batches(self, offsets: Floats) -> Iterator[Floats]:
        size = max(1, _BATCH_SAMPLES // (len(offsets) * max(1, len(self._names))))
        with progress("Watching runs") as report:
            for done in range(0, self._runs, size):
                yield self._paths(offsets, min(size, self._runs - done)) - self._centre
                report(done / self._runs)

    def _paths(self, offsets: Floats, runs: int) -> Floats:
        """As (name, run, time), at these times after settling."""
        seed = int(self._random.integers(2**63))
        paths = simulate(self._network, self._duration + offsets, runs, seed=seed)
        columns = [paths[key].values for key in self._names]
        return np.array(columns, np.float64).reshape(-1, runs, len(offsets))


def _forgets(deviations: Floats) -> bool:
    """Whether each correlation has all but gone by a tenth of the time watched."""
    points = deviations.shape[-1]
    covariances = irfft((np.abs(rfft(deviations, 2 * points)) ** 2).sum(1))
    late = covariances[:, points // 10 : points // 4]
    return bool((np.sqrt((late**2).mean(1)) <= 0.08 * covariances[:, 0]).all())
