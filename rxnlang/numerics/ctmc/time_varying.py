"""Uniformization for rates that are polynomials in t, as they nearly are over a short step.

With dp/dt = rate (P(t) - 1) p, the Taylor series of exp(rate t) p is still a Poisson mixture of
iterates. Each power of t in P reaches one iterate further back.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

from rxnlang.kernels.compiling import helper, kernel
from rxnlang.numerics.ctmc.blocks import WIDTH, add_product, add_rows, padded
from rxnlang.numerics.ctmc.pattern import StepEstimate
from rxnlang.numerics.ctmc.poisson import poisson_weights
from rxnlang.numerics.ctmc.uniformization import (
    LEAST_RATE,
    StepMatrix,
    Uniformization,
    finish_step,
    start_step,
)
from rxnlang.support.arrays import Floats, Indices

# The polynomials have WIDTH terms, and two more terms of the fit show what they leave out.
# The points include both ends, so that no corner of a rate can lie beyond them.
_POINTS = chebyshev.chebpts2(WIDTH + 2)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_POINTS, WIDTH + 1))
_TO_POWERS = np.array(
    [
        np.pad(Chebyshev.basis(n, (0, 1)).convert(kind=Polynomial).coef, (0, WIDTH - 1 - n))
        for n in range(1, WIDTH)
    ]
)
# Late iterates see the polynomials beyond the end of the step: the fewer the jumps, the farther.
FEWEST_JUMPS = 50
# For the same reason, the uniformization rate allows for this many times the change in a step.
_OVERSHOOT = 1.5
_ROUNDING = 1e-15
# The shares of the error allowed that go to shapes left out, and to Poisson's tail.
_SHAPES_SHARE, _TAIL_SHARE = 1e-2, 1e-3
# Estimates from the last terms of a sum are multiplied by this.
_CAUTION = 10
# A fit magnifies the rounding of the times about this much.
_FIT_CONDITION = 16
# The shares of a step at which the rates are needed.
NODES = (_POINTS + 1) / 2


class VaryingRates(NamedTuple):
    """The rates of the transitions, from a table of what varies: rows with a column for each state.

    `whole` gives the rates, and `varying` the part of them that is linear in the table. No state's
    transitions get more than its column's sum from that part.
    """

    whole: Callable[[Floats], Floats]
    varying: Callable[[Floats], Floats]


class Changes(NamedTuple):
    """What the changes of the rates add to a step, laid out as in `StepMatrix`.

    Each row of `powers` is a polynomial. Its part reads a row of `mixes`, a sum of late iterates.
    """

    powers: Floats
    weights: Floats
    mixes: Floats
    reads: Indices
    writes: Indices
    entries: Floats
    sources: Indices
    targets: Indices
    singles: Floats


class PolynomialStep:
    """One step, fitted to the `tables` at the NODES, for an L1 error of about `allowed`.

    Its cost is known before it is taken, from its uniformization `rate` and number of `shapes`.
    """

    def __init__(
        self,
        uniformization: Uniformization,
        rates: VaryingRates,
        tables: Floats,
        duration: float,
        allowed: float,
    ) -> None:
        self._uniformization, self._rates = uniformization, rates
        self._duration, self._allowed = duration, allowed
        self._terms = terms = _TO_CHEBYSHEV @ tables.reshape(NODES.size, -1)
        slight = _SHAPES_SHARE * allowed / duration
        shapes, self._sizes, self._rest = _factored(terms[1:WIDTH], slight)
        self._powers, self.shapes = shapes @ _TO_POWERS, len(shapes)
        change = np.abs(self._powers).sum(axis=1) @ np.abs(self._sizes)
        self._most = rates.whole(terms[0] + _OVERSHOOT * change)
        self.rate = float(uniformization.pattern.rates_out(self._most).max(initial=LEAST_RATE))

    def take(self, vector: Floats, durations: Floats, time_rounding: float = 0.0) -> StepEstimate:
        """The last of the increasing `durations` is the step's own."""
        uniformization, terms, duration = self._uniformization, self._terms, self._duration
        size, rate = uniformization.pattern.size, max(self.rate, FEWEST_JUMPS / duration)
        uniformization.set_rates(self._rates.whole(terms[0]), rate)
        tail = _TAIL_SHARE * self._allowed
        mixture = _mixture(rate * durations, tail)
        ring, results = (uniformization.rows(count) for count in (WIDTH, len(mixture)))
        held = np.zeros((uniformization.steps.singles.size, 2))
        ring[0, WIDTH:][: vector.size] = vector
        _run(uniformization.steps, self._changes(), rate * duration, mixture, ring, results, held)
        results = results[:, WIDTH:][:, : vector.size]
        stays = np.abs(results[-1, :size]) * duration
        # A rate that is off moves probability from one state to another, which counts twice.
        misfit = (np.abs(terms[WIDTH:]).sum(axis=0) + self._rest).reshape(-1, size).sum(axis=0)
        unsummed = _CAUTION * mixture[-2, -WIDTH:].max() * np.abs(ring).sum(axis=1).max()
        error = float(2 * misfit @ stays + unsummed)
        # The times are rounded, so a steep rate has a misfit that no shorter step would lessen.
        blur = _FIT_CONDITION * time_rounding / duration
        noise = (blur * np.abs(terms[1])).reshape(-1, size).sum(axis=0) @ stays
        rounding = _CAUTION * _ROUNDING * mixture.shape[1] + float(noise)
        flows = uniformization.flows(np.abs(held), self._most)
        return StepEstimate(results[:-1], flows, error, rounding, WIDTH)

    def _changes(self) -> Changes:
        stepper, powers, sizes = self._uniformization, self._powers, self._sizes
        steps, length = stepper.steps, stepper.steps.stay.size
        own = np.arange(0, length, WIDTH, dtype=np.int32)
        reads, writes = np.append(own, steps.reads), np.append(own, steps.writes)
        entries = np.zeros((len(sizes), reads.size * WIDTH))
        singles = np.zeros((len(sizes), steps.singles.size))
        for row, size in enumerate(sizes):
            leaving, entries[row, length:], singles[row] = stepper.spread(self._rates.varying(size))
            entries[row, WIDTH:][: leaving.size] = -leaving
        blocks = entries.reshape(len(sizes), reads.size, WIDTH)
        shape, block = np.nonzero(blocks.any(axis=2))
        shape_of_single, single = np.nonzero(singles)
        return Changes(
            np.ascontiguousarray(powers),
            np.empty(WIDTH),
            stepper.rows(len(sizes)),
            (reads[block] + shape * length).astype(np.int32),
            writes[block],
            blocks[shape, block].ravel() / stepper.rate,
            (steps.sources[single] + shape_of_single * length).astype(np.int32),
            steps.targets[single],
            singles[shape_of_single, single] / stepper.rate,
        )


def _factored(terms: Floats, slight: float) -> tuple[Floats, Floats, Floats]:
    """The columns as a few shapes (rows) times their sizes, and how much of each is left over."""
    shapes, sizes, terms = list[Floats](), list[Floats](), terms.copy()
    rest = np.abs(terms).sum(axis=0)
    slight = max(slight, _ROUNDING * rest.max(initial=0.0))
    while rest.max(initial=0.0) > slight and len(shapes) < len(terms):
        widest = terms[:, rest.argmax()]
        shapes.append(widest / np.linalg.norm(widest))
        sizes.append(shapes[-1] @ terms)
        terms -= np.outer(shapes[-1], sizes[-1])
        rest = np.abs(terms).sum(axis=0)
    return np.reshape(shapes, (-1, len(terms))), np.reshape(sizes, (len(sizes), rest.size)), rest


def _mixture(means: Floats, tail: float) -> Floats:
    """Each iterate's weight in each output, and last in the average over the step."""
    windows = [poisson_weights(mean, tail) for mean in means.tolist()]
    count = max(first + weights.size for first, weights in windows)
    mixture = np.zeros((len(windows) + 1, padded(count)))
    for row, (first, weights) in zip(mixture, windows, strict=False):
        row[first:][: weights.size] = weights
    mixture[-1, :count] = np.cumsum(mixture[-2, :count][::-1])[::-1] / means[-1]
    return mixture


@helper
def _add_rows(into: Floats, row: int, weights: Floats, at: int, ring: Floats) -> None:
    length = ring.shape[1]
    for place in range(0, length, WIDTH):
        add_rows(into, row * length + place, weights, at, ring, place, length)


@kernel
def _run(
    steps: StepMatrix,
    changes: Changes,
    jumps: float,
    mixture: Floats,
    ring: Floats,
    results: Floats,
    held: Floats,
) -> None:
    """Iterate n is in row n % WIDTH of the ring. `jumps` is their mean number in the step."""
    mixes, weights = changes.mixes, changes.weights
    for n in range(mixture.shape[1] - 1):
        for shape in range(mixes.shape[0]):
            factor = 1.0
            for power in range(WIDTH):
                weights[(n - power) % WIDTH] = changes.powers[shape, power] * factor
                factor *= (n - power) / jumps
            for place in range(mixes.shape[1]):
                mixes[shape, place] = 0.0
            _add_rows(mixes, shape, weights, 0, ring)
        old, new = ring[n % WIDTH], ring[(n + 1) % WIDTH]
        start_step(steps, old, new)
        for at in range(changes.reads.size):
            add_product(
                new, changes.writes[at], changes.entries, at * WIDTH, mixes, changes.reads[at]
            )
        for at in range(changes.singles.size):
            shape, state = divmod(changes.sources[at], mixes.shape[1])
            new[changes.targets[at]] += changes.singles[at] * mixes[shape, state]
        finish_step(steps, old, new, jumps * mixture[-1, n + 1], held)
        if (n + 2) % WIDTH == 0:
            for row in range(mixture.shape[0]):
                first = n + 2 - WIDTH
                if mixture[row, first] + mixture[row, n + 1] > 0 or first == 0:
                    _add_rows(results, row, mixture[row], first, ring)
