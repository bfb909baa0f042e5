"""Measures stationary noise by watching simulated runs, after they have forgotten their start."""

from collections.abc import Iterator

import numpy as np
from scipy.fft import next_fast_len, rfft, rfftfreq

from rxnlang.equations.jumps import with_typical_steps
from rxnlang.expr.nodes import total
from rxnlang.expr.operations import evaluate
from rxnlang.network.counts import describe_moment
from rxnlang.network.kinetics import propensity
from rxnlang.network.network import Network
from rxnlang.solvers.ode.problem import OdeProblem
from rxnlang.solvers.ode.rate_equations import rate_equations
from rxnlang.solvers.ode.steady.newton import time_scale
from rxnlang.solvers.ode.steady.relax import NoSteadyStateError, relax_to_steady_state
from rxnlang.solvers.spectrum.mixing import arrivals, disagreement, forgets, likely_states
from rxnlang.solvers.spectrum.starts import fixed_point_starts
from rxnlang.solvers.ssa import simulate
from rxnlang.support.arguments import as_count, as_positive, as_seed
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import InvalidStateError, SimulationError, UnsupportedError
from rxnlang.support.progress import progress

MAX_SAMPLES = 20_000_000
_BATCH_SAMPLES = 2_000_000
# Trial runs: from each start, the samples of each, and how often the duration may be tripled.
_PILOT_RUNS, _PILOT_POINTS, _PILOT_ROUNDS = 32, 256, 7
# The firings that a further round of trials may take (some seconds), and the first (an hour).
_PILOT_FIRINGS, _MOST_FIRINGS = 2e9, 1e12
# The first duration, in relaxation times, or without a stable point in the shortest time scale.
_RELAXATIONS, _TIME_SCALES = 40, 100
# So many passages give the weight of a stable state to about a quarter.
_FEWEST_ARRIVALS = 30
# The times in each run from which an autocovariance's lags are counted.
_ORIGINS = 64
# Sampling at this share of the fastest period or lifetime keeps aliasing under 1%.
_FINENESS = 0.3


class SpectrumEstimator:
    """Trial runs, from the start values and from each fixed point, must all come to agree.

    Without a `duration` they lengthen it until they do, and correlations die out well within it.
    """

    def __init__(self, network: Network, runs: int, seed: int | None, duration: float | None):
        self._network, self._runs, self._seed = network, as_count("runs", runs), as_seed(seed)
        if self._runs < 2:
            raise ValueError("runs must be at least 2, and a few hundred give a smooth result")
        self._random = np.random.default_rng(self._seed)
        self._names = [*network.species_index, *network.observables]
        self._system = OdeProblem(rate_equations(with_typical_steps(network)), network.values())
        self._shortest = self._first_guess()
        self._duration = self._shortest if duration is None else as_positive("duration", duration)
        self._starts = fixed_point_starts(network)
        stable = [start.counts for start in self._starts if start.is_stable]
        self._stable = likely_states(network, np.array(stable))
        if duration is None and stable:
            self._require_feasible(np.transpose(stable))
        for rounds in range(1, _PILOT_ROUNDS + 1):
            pilots = self._pilots()
            pooled = np.concatenate(pilots, axis=1)
            self._centre = pooled.mean((1, 2), keepdims=True)
            self._typical = pooled[: self._system.size, :, -1].T.copy()
            fault = self._fault(pilots, pooled, must_forget=duration is None)
            if fault is None:
                return
            # The next round settles and is watched for three times as long.
            firings = self._firing_rate(pooled[..., -1]) * 6 * self._duration
            if duration is not None or rounds == _PILOT_ROUNDS or firings > _PILOT_FIRINGS:
                remedy = "Give a longer duration=, or simulate to see if the model ever settles."
                if len(stable) > 1:
                    remedy += " For the noise about one stable state, start there, without runs=."
                raise SimulationError(f"in a duration of {self._duration:.3g}, {fault}", remedy)
            self._duration *= 3

    def settings(self) -> dict[str, float]:
        return {"runs": self._runs, "seed": self._seed, "duration": self._duration}

    def power(self, omega: Floats) -> Floats:
        """The mean periodogram under a Hann window, as (omega, name)."""
        fastest = np.median([1 / time_scale(self._system, state) for state in self._typical])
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

    def _require_feasible(self, states: Floats) -> None:
        firings = self._firing_rate(states) * _PILOT_RUNS * 2 * self._duration
        if firings > _MOST_FIRINGS:
            raise UnsupportedError(
                f"this model needs a duration of {self._duration:.3g} to forget its start, in "
                f"which the trial runs alone would take about {firings:.2g} firings",
                "Leave out runs= for linear noise, which is exact for linear rates.",
            )

    def _fault(self, pilots: list[Floats], pooled: Floats, must_forget: bool) -> str | None:
        """In words, why these trial runs do not yet show a steady state."""
        if difference := disagreement(pilots, self._names):
            return f"the runs still depend on their start: {difference}"
        if must_forget and not forgets(pooled - self._centre):
            return "the runs still remember their past"
        if len(self._stable) > 1:
            counts = arrivals(pooled, self._stable)
            if min(counts) * min(1, self._runs / pooled.shape[1]) < _FEWEST_ARRIVALS:
                state = self._as_values(self._stable[np.argmin(counts)])
                where = describe_moment(state, None, set(state))
                return f"the runs pass to and from the stable state {where} too seldom"
        return None

    def _as_values(self, counts: Floats) -> dict[str, float]:
        return dict(zip(self._network.species_index, counts.tolist(), strict=True))

    def _pilots(self) -> list[Floats]:
        """The trial runs from each start. The first is the model's own."""
        points = _PILOT_POINTS
        if len(self._stable) > 1:
            # A brief stay at a stable state must not fall between two samples.
            most = _BATCH_SAMPLES // (_PILOT_RUNS * len(self._names))
            points = max(points, min(int(_RELAXATIONS * self._duration / self._shortest), most))
        offsets, pilots = np.linspace(0, self._duration, points), []
        for start in [{}, *(self._as_values(item.counts) for item in self._starts)]:
            try:
                pilots.append(self._paths(self._network.with_values(start), offsets, _PILOT_RUNS))
            except SimulationError as error:
                if not start:
                    raise
                # Counts at which a rate is impossible are none that the model reaches.
                if not isinstance(error, InvalidStateError):
                    raise error.at(start) from None
        return pilots

    def _firing_rate(self, states: Floats) -> float:
        """Of all these runs together, which are given as (name, run)."""
        network = self._network
        values = {**network.values(), **dict(zip(network.species_index, states, strict=False))}
        rate = total(propensity(network, reaction) for reaction in network.reactions)
        return float(np.mean(evaluate(rate, values))) * states.shape[1]

    def _first_guess(self) -> float:
        try:
            rest = relax_to_steady_state(self._system.equations, self._network.values())
        except NoSteadyStateError:
            return _TIME_SCALES * float(time_scale(self._system, self._system.start))
        decay = -rest.leading.real
        if 0 < decay < np.inf:
            return _RELAXATIONS / decay
        return _TIME_SCALES * float(time_scale(rest.problem, rest.state))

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
                runs = min(size, self._runs - done)
                yield self._paths(self._network, offsets, runs) - self._centre
                report(done / self._runs)

    def _paths(self, network: Network, offsets: Floats, runs: int) -> Floats:
        """As (name, run, time), at these times after settling."""
        seed = int(self._random.integers(2**63))
        paths = simulate(network, self._duration + offsets, runs, seed=seed)
        columns = [paths[key].values for key in self._names]
        return np.array(columns, np.float64).reshape(-1, runs, len(offsets))
