"""Uniformization for rates that are polynomials in t, as they nearly are over a short step.

With dp/dt = pace (P(t) - 1) p, the Taylor series of exp(pace t) p is still a Poisson mixture of
iterates. Each power of t in P reaches one iterate further back.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

from rxnlang.kernels.compiling import helper, kernel
from rxnlang.numerics.ctmc.blocks import WIDTH, add_product, add_rows, padded
from rxnlang.solvers.cme.space.states import StateSpace
from rxnlang.solvers.cme.transient.projection import Window
from rxnlang.solvers.cme.transient.step_control import Pacing
from rxnlang.solvers.cme.transient.uniformization import (
    Steps,
    finish_step,
    poisson_weights,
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
_FEWEST_JUMPS = 50
_ROUNDING = 1e-15


class Crossing(NamedTuple):
    """The vector at each output, and `flows` through the exits. The error goes as step^order."""

    vectors: Floats
    flows: Floats
    error: float
    rounding: float
    order: float


class Changes(NamedTuple):
    """What the changes of the rates add to a step, laid out as in `Steps`.

    Each row of `powers` is a polynomial. Its part reads a row of `mixes`, a sum of late iterates.
    """

    powers: Floats
    weights: Floats
    mixes: Floats
    reads: Indices
    writes: Indices
    chances: Floats
    sources: Indices
    targets: Indices
    singles: Floats


class Series:
    """`step` is the duration to try next. A step `looks` at the rates at these shares of it."""

    has_outputs, looks = True, (_POINTS + 1) / 2

    def __init__(self, window: Window, pacing: Pacing) -> None:
        self._window, self._pacing, self.step = window, pacing, np.inf
        self._shapes, self._pace = 1, window.stepper.pace

    @property
    def longest(self) -> float:
        return self._pacing.duration(self._pace)

    def work(self, duration: float) -> float:
        stepper = self._window.stepper
        jumps = max(self._pace * duration, _FEWEST_JUMPS)
        each = stepper.step_work + 2 * self._shapes * self._window.space.size
        return 7e5 + 60 * self._window.space.rates.size + (20 + jumps + 8 * jumps**0.5) * each

    def cross(
        self, rates_at: Callable[[Floats], Floats], durations: Floats, allowed: float
    ) -> Crossing | None:
        """None if the rates have risen so much that the step is now beyond the `longest`."""
        space, stepper, duration = self._window.space, self._window.stepper, float(durations[-1])
        tables = rates_at(duration * self.looks)
        terms = _TO_CHEBYSHEV @ tables.reshape(_POINTS.size, -1)
        shapes, sizes, rest = _factored(terms[1:WIDTH], allowed / (100 * duration))
        powers, self._shapes = shapes @ _TO_POWERS, len(shapes)
        most = space.table_with(terms[0] + 1.5 * np.abs(powers).sum(axis=1) @ np.abs(sizes))
        pace = float((most.sum(axis=0) * space.real).max(initial=0.0))
        self._pace = max(pace, 1e-300)
        if duration > 2 * self.longest:
            return None
        space.chain.limits.spend(self.work(duration))
        mean = space.weigh(space.table_with(terms[0]))
        stepper.set_rates(mean, max(pace, _FEWEST_JUMPS / duration))
        mixture = _mixture(stepper.pace * durations, allowed / 1000)
        ring, results = (stepper.rows(count) for count in (WIDTH, len(mixture)))
        vector, held = self._window.vector, np.zeros(stepper.steps.singles.size)
        ring[0, WIDTH:][: vector.size] = vector
        changes = self._changes(powers, sizes)
        _run(stepper.steps, changes, stepper.pace * duration, mixture, ring, results, held)
        results = results[:, WIDTH:][:, : vector.size]
        stays = np.abs(results[-1, : space.size]) * duration
        # A rate that is off moves probability from one state to another, which counts twice.
        misfit = (np.abs(terms[WIDTH:]).sum(axis=0) + rest).reshape(-1, space.size).sum(axis=0)
        unsummed = 10 * mixture[-2, -WIDTH:].max() * np.abs(ring).sum(axis=1).max()
        flows = stepper.flows_at(np.abs(held), space.weigh(most))
        error = float(2 * misfit @ stays + unsummed)
        # The times are rounded, so a steep rate has a misfit that no shorter step would lessen.
        blur = 16 * np.spacing(space.chain.values["t"]) / duration
        noise = (blur * np.abs(terms[1])).reshape(-1, space.size).sum(axis=0) @ stays
        rounding = 10 * _ROUNDING * mixture.shape[1] + float(noise)
        return Crossing(results[:-1], flows, error, rounding, WIDTH)

    def _changes(self, powers: Floats, sizes: Floats) -> Changes:
        space, stepper = self._window.space, self._window.stepper
        steps, length = stepper.steps, stepper.steps.stay.size
        own = np.arange(0, length, WIDTH, dtype=np.int32)
        reads, writes = np.append(own, steps.reads), np.append(own, steps.writes)
        chances = np.zeros((len(sizes), reads.size * WIDTH))
        singles = np.zeros((len(sizes), steps.singles.size))
        for row, size in enumerate(sizes):
            leaving, chances[row, length:], singles[row] = stepper.spread(_rates(space, size))
            chances[row, WIDTH:][: space.size] = -leaving
        blocks = chances.reshape(len(sizes), reads.size, WIDTH)
        shape, block = np.nonzero(blocks.any(axis=2))
        shape_of_single, single = np.nonzero(singles)
        return Changes(
            np.ascontiguousarray(powers),
            np.empty(WIDTH),
            stepper.rows(len(sizes)),
            (reads[block] + shape * length).astype(np.int32),
            writes[block],
            blocks[shape, block].ravel() / stepper.pace,
            (steps.sources[single] + shape_of_single * length).astype(np.int32),
            steps.targets[single],
            singles[shape_of_single, single] / stepper.pace,
        )


def _rates(space: StateSpace, timed: Floats) -> Floats:
    return space.weigh(space.table_with(timed, alone=True))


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
    steps: Steps,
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
                new, changes.writes[at], changes.chances, at * WIDTH, mixes, changes.reads[at]
            )
        for at in range(changes.singles.size):
            shape, state = divmod(changes.sources[at], mixes.shape[1])
            new[changes.targets[at]] += changes.singles[at] * mixes[shape, state]
        finish_step(steps, old, new, held)
        if (n + 2) % WIDTH == 0:
            for row in range(mixture.shape[0]):
                first = n + 2 - WIDTH
                if mixture[row, first] + mixture[row, n + 1] > 0 or first == 0:
                    _add_rows(results, row, mixture[row], first, ring)
