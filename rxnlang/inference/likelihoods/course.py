"""The vectors at the cells' times, on a tape that can be run backwards for the gradient.

Where rates vary smoothly, a step is the two exponentials of `magnus`.
"""

import math
from collections.abc import Iterable, Mapping
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from rxnlang.inference.likelihoods.dynamics import Setting
from rxnlang.inference.likelihoods.exponential import ByRates
from rxnlang.inference.likelihoods.lattice import Action, Back, Lattice
from rxnlang.inference.likelihoods.magnus import LEAN, NODES
from rxnlang.inference.likelihoods.transitions import Weights, too_large
from rxnlang.solvers.discontinuities import Piece
from rxnlang.solvers.timeline import Instant, instants, outputs_before
from rxnlang.support.arrays import Floats
from rxnlang.support.memory import fits_in_memory


class Resolution(NamedTuple):
    """The box of states, the depth of uniformization, and how finely smooth rates are stepped."""

    high: tuple[int, ...]
    depth: float
    density: float


class Course:
    """`vectors` has one for each of `times`, or with None the steady state's."""

    def __init__(
        self,
        lattice: Lattice,
        chosen: Mapping[str, float],
        times: Floats | None,
        resolution: Resolution,
        *,
        in_logs: bool,
        taped: bool,
    ) -> None:
        self._lattice, self._resolution, self._in_logs = lattice, resolution, in_logs
        self._epoch, self._taped = lattice.dynamics.first_epoch(chosen), taped
        self._tape: list[Back | int] = []
        self.vectors: list[Floats] = []
        if times is None or lattice.dynamics.is_stationary:
            self._settle()
        else:
            self._vector = lattice.origin()
            self._act(lattice.first_draws)
        if times is None:
            self._record(1)
        else:
            self._follow(chosen, times)

    def gradient(self, pulls: Floats) -> Floats:
        """The slopes by the free parameters, from a row of pulls for each of `vectors`."""
        gradient, pull = np.zeros(len(self._lattice.dynamics.free)), np.zeros(pulls.shape[1])
        for entry in reversed(self._tape):
            pull = pull + pulls[entry] if isinstance(entry, int) else entry(pull, gradient)
        return gradient

    def _record(self, count: int) -> None:
        self._tape += range(len(self.vectors), len(self.vectors) + count)
        self.vectors += [self._vector] * count

    def _note(self, back: Back) -> None:
        if self._taped:
            self._tape.append(back)
            ahead = len(self._tape) * 64.0 * self._lattice.moves.sources.size
            if len(self._tape).bit_count() == 1 and not fits_in_memory(ahead):
                raise too_large(self._lattice.dynamics.network, self._lattice.high)

    def _settle(self) -> None:
        lattice, epoch = self._lattice, self._epoch
        weights = lattice.moves.weigh(epoch.values)
        self._vector, by_rates = lattice.steady.solve(weights)
        if not self._taped:
            self._vector[len(lattice.states) :] = lattice.steady.beyond(weights, self._vector)

        def back(pulls: Floats, gradient: Floats) -> Floats:
            gradient += lattice.moves.gradient(weights, by_rates(pulls)) @ epoch.slopes
            return pulls

        self._note(back)

    def _act(self, actions: Iterable[Action]) -> None:
        for action in actions:
            if isinstance(action, Setting):
                self._epoch = self._lattice.dynamics.after(action, self._epoch)
            else:
                self._vector, back = action.apply(self._vector, self._epoch)
                self._note(back)

    def _follow(self, chosen: Mapping[str, float], waiting: Floats) -> None:
        dynamics, now, until = self._lattice.dynamics, 0.0, float(waiting[-1])
        network, counts = dynamics.network.with_values(chosen), self._lattice.counts_in_signals
        for time, events in chain(instants(network, until), [Instant(until, ())]):
            for piece in dynamics.pieces(self._epoch.values, now, time, counts):
                due, waiting = np.split(waiting, [outputs_before(waiting, piece.end)])
                cuts = [piece.start, *np.maximum(due, piece.start).tolist(), piece.end]
                for number, (start, end) in enumerate(pairwise(cuts)):
                    self._record(number > 0)
                    if start < end:
                        self._cross(piece, start, end)
            now = time
            self._epoch = self._epoch._replace(values={**self._epoch.values, "t": now})
            self._act(action for event in events for action in self._lattice.events[event])
        self._record(waiting.size)

    def _cross(self, piece: Piece, start: float, end: float) -> None:
        if not self._lattice.dynamics.drifts:
            self._hold(piece.inside((start + end) / 2), end - start)
            return
        steps = math.ceil(self._resolution.density * max(1, (end - start) / piece.longest_step))
        length = (end - start) / steps
        for step in range(steps):
            self._drift([piece.inside(start + (step + node) * length) for node in NODES], length)

    def _hold(self, time: float, duration: float) -> None:
        moves, epoch = self._lattice.moves, self._epoch
        weights = moves.weigh({**epoch.values, "t": time})
        by_rates = self._advance(weights.rates, duration, weights)

        def back(pulls: Floats, gradient: Floats) -> Floats:
            pulls, gains = by_rates(pulls)
            gradient += moves.gradient(weights, gains) @ epoch.slopes
            return pulls

        self._note(back)

    def _drift(self, nodes: list[float], duration: float) -> None:
        moves, epoch = self._lattice.moves, self._epoch
        early, late = (moves.weigh({**epoch.values, "t": node}) for node in nodes)
        mean, wanted = (early.rates + late.rates) / 2, LEAN * (late.rates - early.rates)
        clipped = np.flatnonzero(np.abs(wanted) > mean)
        lean, sides = np.clip(wanted, -mean, mean), np.sign(wanted[clipped])
        first = self._advance(mean - lean, duration / 2, early)
        second = self._advance(mean + lean, duration / 2, late)

        def back(pulls: Floats, gradient: Floats) -> Floats:
            pulls, by_second = second(pulls)
            pulls, by_first = first(pulls)
            by_mean, by_lean = by_first + by_second, by_second - by_first
            by_mean[clipped] += sides * by_lean[clipped]
            by_lean[clipped] = 0.0
            for weights, side in ((early, -LEAN), (late, LEAN)):
                gradient += moves.gradient(weights, by_mean / 2 + side * by_lean) @ epoch.slopes
            return pulls

        self._note(back)

    def _advance(self, rates: Floats, duration: float, weights: Weights) -> ByRates:
        depth, before = self._resolution.depth, self._vector
        self._vector, back = self._lattice.exponential.advance(
            before, rates, duration, depth, self._in_logs
        )
        if weights.faults.size:
            self._lattice.moves.require_sound(weights, np.maximum(before, self._vector) > -np.inf)
        return back
