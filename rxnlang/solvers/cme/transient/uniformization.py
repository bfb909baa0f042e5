"""Uniformization (Jensen 1953): p(t) as a Poisson mixture of the steps of a discrete chain.

Nothing is subtracted, so no probability is negative, and the error is the Poisson tail left out.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.kernels.compiling import helper, kernel
from rxnlang.numerics.ctmc.arrays import sums
from rxnlang.numerics.ctmc.blocks import WIDTH, add_product, add_rows, aligned_zeros, padded
from rxnlang.numerics.ctmc.gth_kernels import Offsets
from rxnlang.solvers.cme.space.pmfs import from_ratios
from rxnlang.solvers.cme.space.states import NEGATIVE, TALLIES, WALLED, StateSpace
from rxnlang.support.arrays import Floats, Indices

_BATCH_NUMBERS = 50_000
_WORK_PER_CALL = 1e8


class Steps(NamedTuple):
    """One step of the discrete chain, on vectors that start with WIDTH zeros.

    Block b adds the b-th run of `chances` times the run from `reads[b]` to the one at `writes[b]`.
    Then the single transitions: those from passing states, in order, and last the exits.
    """

    stay: Floats
    reads: Indices
    writes: Indices
    chances: Floats
    sources: Indices
    targets: Indices
    singles: Floats
    passes: NDArray[np.bool_]
    passing: Indices


class Uniformization:
    """Advances vectors on a space: a probability for each state, then a tally of each fate."""

    def __init__(self, space: StateSpace) -> None:
        self._space = space
        size, blocked, passing = space.size, space.inner, space.inner[:0]
        if space.chain.has_phase:
            real = space.real[space.sources[blocked]]
            blocked, passing = blocked[real], blocked[~real]
        self._blocked, self._passing = blocked, passing
        # All of a state's exits with one fate are one transition: a burst has hundreds.
        keys = space.sources[space.exits].astype(np.int64) * (NEGATIVE + 1) + space.fates
        keys, self._merged = np.unique(keys, return_inverse=True)
        sources = np.append(space.sources[passing], keys // (NEGATIVE + 1))
        targets = np.append(space.targets[passing], size + keys % (NEGATIVE + 1))
        self._length = padded(size + TALLIES) + 2 * WIDTH
        self._cells = np.empty(blocked.size, np.int64)
        reads, writes = np.empty((2, blocked.size), np.int32)
        heads, latest = np.full(size // WIDTH + 1, -1, np.int32), np.full(2 * size, -1, np.int32)
        ends = space.sources.take(blocked), space.targets.take(blocked)
        count = _arrange(*ends, heads, np.empty_like(reads), latest, reads, writes, self._cells)
        self.steps = Steps(
            aligned_zeros(self._length),
            reads[:count].copy(),
            writes[:count].copy(),
            aligned_zeros(count * WIDTH),
            (sources + WIDTH).astype(np.int32),
            (targets + WIDTH).astype(np.int32),
            np.empty(sources.size),
            ~space.real[sources],
            (np.flatnonzero(~space.real) + WIDTH).astype(np.int32),
        )
        self.step_work = 20 + size / 2 + count + 2 * sources.size + 3 * passing.size
        leaving = sums(space.sources, space.rates, size) * space.real
        self.set_rates(space.rates, float(leaving.max(initial=0.0)) or 1e-300)

    def set_rates(self, rates: Floats, pace: float) -> None:
        """Use these rates of the space's transitions. `pace` is the rate of the steps."""
        steps, size = self.steps, self._space.size
        leaving, chances, singles = self.spread(rates)
        self.pace = pace
        steps.stay[WIDTH:][:size] = 1 - leaving / pace
        steps.stay[WIDTH + size :][:TALLIES] = 1.0
        steps.chances[:] = chances / pace
        steps.singles[:] = singles / np.where(steps.passes, 1.0, pace)

    def spread(self, rates: Floats) -> tuple[Floats, Floats, Floats]:
        """The rates out of each state, in each cell of the blocks, and of each single."""
        space = self._space
        leaving = sums(space.sources, rates, space.size) * space.real
        if space.chain.bounds.reflect:
            leaving = leaving - space.exit_rates(rates, WALLED)
        cells = sums(self._cells, rates.take(self._blocked), self.steps.chances.size)
        singles = np.append(rates[self._passing], sums(self._merged, rates[space.exits]))
        return leaving, cells, singles

    def rows(self, count: int) -> Floats:
        """Zeros for this many vectors, as the kernels lay them out."""
        return aligned_zeros(count * self._length).reshape(count, self._length)

    def advance(self, vector: Floats, durations: Floats, tail: float = 1e-17) -> Floats:
        """The vector after each of some increasing durations, each within `tail` in L1."""
        windows = [poisson_weights(self.pace * duration, tail) for duration in durations]
        firsts = np.array([first for first, _ in windows])
        stops = firsts + [weights.size for _, weights in windows]
        total = int(stops.max())
        batch = padded(min(total, 1 + _BATCH_NUMBERS // self._length))
        iterates = self.rows(batch)
        iterates[0, WIDTH:][: vector.size] = vector
        results = self.rows(len(windows))
        self._held, start, latest = np.zeros(self.steps.singles.size), 0, 0
        while start < total:
            waiting = np.flatnonzero(stops > start)
            # Steps that no output uses go back and forth between two rows, which stay in the cache.
            unused = min(firsts[waiting].min() - start, 1 + _WORK_PER_CALL // self.step_work)
            count, ring = (int(unused), 2) if unused > 2 else (min(batch, total - start), batch)
            latest = _iterate(
                self.steps, iterates, latest, int(start == 0), count, ring, self._held
            )
            if unused <= 2:
                active = waiting[firsts[waiting] < start + count]
                _add_outputs(
                    [windows[output] for output in active], active, start, iterates, results
                )
            start += count
        self.jumps = total
        return results[:, WIDTH:][:, : vector.size]

    @property
    def flows(self) -> Floats:
        """Roughly how much went through each of the space's exits, in the last `advance`."""
        return self.flows_at(self._held, self._space.rates)

    def flows_at(self, held: Floats, rates: Floats) -> Floats:
        """The same from what the source of each single held, summed over the steps."""
        times = held / np.where(self.steps.passes, 1.0, self.pace)
        return times[self._passing.size + self._merged] * rates[self._space.exits]


def poisson_weights(mean: float, tail: float) -> tuple[int, Floats]:
    """The first count and the probabilities from there, within `tail` of Poisson's in L1."""
    depth = math.log(8 / tail)
    reach = math.sqrt(2 * depth * mean)
    first = max(0, int(mean - reach))
    weights = from_ratios(mean / np.arange(first + 1, mean + reach + depth))
    low = int(np.searchsorted(np.cumsum(weights), tail / 8))
    high = weights.size - int(np.searchsorted(np.cumsum(weights[::-1]), tail / 8))
    return first + low, weights[low:high] / weights[low:high].sum()


@kernel
def _arrange(
    sources: Indices,
    targets: Indices,
    heads: Indices,
    links: Indices,
    latest: Indices,
    reads: Indices,
    writes: Indices,
    cells: Indices,
) -> int:
    """Give one block to the transitions that enter one run of states over the same distance."""
    for transition in range(sources.size):
        run = targets[transition] // WIDTH
        links[transition], heads[run] = heads[run], transition
    count = 0
    for run in range(heads.size):
        first, transition = count, heads[run]
        while transition >= 0:
            distance = sources[transition] - targets[transition]
            block = latest[distance + latest.size // 2]
            if block < first:
                block = latest[distance + latest.size // 2] = count
                writes[block] = (run + 1) * WIDTH
                reads[block] = writes[block] + distance
                count += 1
            cells[transition] = block * WIDTH + targets[transition] % WIDTH
            transition = links[transition]
    return count


@helper
def start_step(steps: Steps, old: Floats, new: Floats) -> None:
    for state in range(new.size):
        new[state] = steps.stay[state] * old[state]
    for block in range(steps.reads.size):
        add_product(new, steps.writes[block], steps.chances, block * WIDTH, old, steps.reads[block])


@helper
def finish_step(steps: Steps, old: Floats, new: Floats, totals: Floats) -> None:
    for single in range(steps.singles.size):
        source = np.uint32(steps.sources[single])
        # A passing state hands on what it got in this step; a real one what it had before it.
        held = new[source] if steps.passes[single] else old[source]
        totals[single] += held
        new[np.uint32(steps.targets[single])] += held * steps.singles[single]
    for position in range(steps.passing.size):
        new[steps.passing[position]] = 0.0


@kernel
def _iterate(
    steps: Steps, iterates: Floats, latest: int, first: int, count: int, ring: int, totals: Floats
) -> int:
    """Go on from row `latest`, putting steps first..count-1 in the rows of a ring."""
    if first == 0 and latest == 0:
        latest = 1
        for state in range(iterates.shape[1]):
            iterates[1, state] = iterates[0, state]
    for number in range(first, count):
        start_step(steps, iterates[latest], iterates[number % ring])
        finish_step(steps, iterates[latest], iterates[number % ring], totals)
        latest = number % ring
    return latest


def _add_outputs(
    windows: list[tuple[int, Floats]], rows: Offsets, start: int, iterates: Floats, results: Floats
) -> None:
    mixture = np.zeros((len(windows), len(iterates)))
    for shares, (first, weights) in zip(mixture, windows, strict=True):
        used = weights[max(0, start - first) : start + shares.size - first]
        shares[max(0, first - start) :][: used.size] = used
    _mix(mixture, iterates, rows, results)


@kernel
def _mix(mixture: Floats, iterates: Floats, rows: Offsets, results: Floats) -> None:
    """results[rows] += mixture @ iterates, a stretch at a time so that it stays in the cache."""
    count, length = iterates.shape
    for start in range(0, length, 256):
        for row in range(0, count, WIDTH):
            for output in range(rows.size):
                into, shares = rows[output] * length, output * count + row
                for at in range(start, min(start + 256, length), WIDTH):
                    add_rows(
                        results, into + at, mixture, shares, iterates, row * length + at, length
                    )
