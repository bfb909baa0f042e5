"""Uniformization (Jensen 1953): p(t) as a Poisson mixture of the steps of a discrete chain.

Nothing is subtracted, so no probability is negative, and the error is the Poisson tail left out.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.kernels.compiling import helper, kernel
from rxnlang.numerics.ctmc.arrays import sums
from rxnlang.numerics.ctmc.blocks import WIDTH, add_product, add_rows, aligned_zeros, padded
from rxnlang.numerics.ctmc.gth_kernels import Offsets
from rxnlang.numerics.ctmc.pattern import NO_SINK, ExitFlows, TransitionPattern
from rxnlang.numerics.ctmc.poisson import poisson_weights
from rxnlang.support.arrays import Floats, Indices

# Iterates are mixed into the outputs in batches of this many numbers, which stay in the cache.
_BATCH_NUMBERS, _MIXED_TOGETHER = 50_000, 256
# A kernel returns after about this many products, so that it can be interrupted.
_PRODUCTS_PER_CALL = 4e8
# The uniformization rate of a chain in which nothing happens.
LEAST_RATE = 1e-300


class StepMatrix(NamedTuple):
    """One step of the discrete chain, on vectors that start with WIDTH zeros.

    Block b adds the b-th run of `entries` times the run from `reads[b]` to the one at `writes[b]`.
    Then the single transitions: those from passing states, in order, and last the exits.
    """

    stay: Floats
    reads: Indices
    writes: Indices
    entries: Floats
    sources: Indices
    targets: Indices
    singles: Floats
    passes: NDArray[np.bool_]
    passing: Indices


class Propagated(NamedTuple):
    """The vector at each output, the `flows` through the exits, and the steps taken."""

    vectors: Floats
    flows: ExitFlows
    jumps: int


class Uniformization:
    """Advances vectors by steps that come at the uniformization `rate`."""

    def __init__(self, pattern: TransitionPattern, rates: Floats) -> None:
        self.pattern = pattern
        size, in_blocks, passing = pattern.size, pattern.inner, pattern.inner[:0]
        if not pattern.holding.all():
            holds = pattern.holding[pattern.sources[in_blocks]]
            in_blocks, passing = in_blocks[holds], in_blocks[~holds]
        self._in_blocks, self.passing = in_blocks, passing
        # All of a state's exits to one sink are one transition: a burst has hundreds.
        keys = pattern.sources[pattern.exits].astype(np.int64) * pattern.sink_count + pattern.sinks
        keys, self._merged = np.unique(keys, return_inverse=True)
        sources = np.append(pattern.sources[passing], keys // pattern.sink_count)
        targets = np.append(pattern.targets[passing], size + keys % pattern.sink_count)
        self._length = padded(size + pattern.sink_count) + 2 * WIDTH
        self._cells = np.empty(in_blocks.size, np.int64)
        reads, writes = np.empty((2, in_blocks.size), np.int32)
        heads, latest = np.full(size // WIDTH + 1, -1, np.int32), np.full(2 * size, -1, np.int32)
        links = np.empty_like(reads)
        starts, ends = pattern.sources.take(in_blocks), pattern.targets.take(in_blocks)
        count = _arrange(starts, ends, heads, links, latest, reads, writes, self._cells)
        self.steps = StepMatrix(
            aligned_zeros(self._length),
            reads[:count].copy(),
            writes[:count].copy(),
            aligned_zeros(count * WIDTH),
            (sources + WIDTH).astype(np.int32),
            (targets + WIDTH).astype(np.int32),
            np.empty(sources.size),
            ~pattern.holding[sources],
            (np.flatnonzero(~pattern.holding) + WIDTH).astype(np.int32),
        )
        self.set_rates(rates, float(pattern.rates_out(rates).max(initial=0.0)) or LEAST_RATE)

    def set_rates(self, rates: Floats, rate: float) -> None:
        """Use these rates of the transitions, with a uniformization rate that no state exceeds."""
        steps, size = self.steps, self.pattern.size
        leaving, entries, singles = self.spread(rates)
        self.rate, self._rates = rate, rates
        steps.stay[WIDTH:][:size] = 1 - leaving / rate
        steps.stay[WIDTH + size :][: self.pattern.sink_count] = 1.0
        steps.entries[:] = entries / rate
        steps.singles[:] = singles / np.where(steps.passes, 1.0, rate)

    def spread(self, rates: Floats) -> tuple[Floats, Floats, Floats]:
        """The rates out of each state, in each cell of the blocks, and of each single."""
        pattern = self.pattern
        leaving = pattern.rates_out(rates)
        if pattern.blocked != NO_SINK:
            tried = pattern.exits[pattern.sinks == pattern.blocked]
            leaving -= sums(pattern.sources[tried], rates[tried], pattern.size)
        cells = sums(self._cells, rates.take(self._in_blocks), self.steps.entries.size)
        singles = np.append(rates[self.passing], sums(self._merged, rates[pattern.exits]))
        return leaving, cells, singles

    def rows(self, count: int) -> Floats:
        """Zeros for this many vectors, as the kernels lay them out."""
        return aligned_zeros(count * self._length).reshape(count, self._length)

    def advance(self, vector: Floats, durations: Floats, tail: float) -> Propagated:
        """The vector after each of some increasing durations, each within `tail` in L1."""
        steps = self.steps
        windows = [poisson_weights(self.rate * duration, tail) for duration in durations]
        firsts = np.array([first for first, _ in windows])
        stops = firsts + [weights.size for _, weights in windows]
        total = int(stops.max())
        batch = padded(min(total, 1 + _BATCH_NUMBERS // self._length))
        per_call = 1 + _PRODUCTS_PER_CALL // (
            self._length + steps.entries.size + steps.singles.size
        )
        iterates, results = self.rows(batch), self.rows(len(windows))
        iterates[0, WIDTH:][: vector.size] = vector
        held, start, latest = np.zeros((steps.singles.size, 2)), 0, 0
        taken = np.ones(total + 1)
        taken[firsts[-1] :] = 0.0
        taken[firsts[-1] : stops[-1]] = np.cumsum(windows[-1][1][::-1])[::-1]
        while start < total:
            waiting = np.flatnonzero(stops > start)
            # Steps that no output uses go back and forth between two rows, which stay in the cache.
            unused = min(firsts[waiting].min() - start, per_call)
            count, ring = (int(unused), 2) if unused > 2 else (min(batch, total - start), batch)
            latest = _iterate(
                steps, iterates, latest, int(start == 0), count, ring, taken[start:], held
            )
            if unused <= 2:
                active = waiting[firsts[waiting] < start + count]
                _add_outputs([windows[row] for row in active], active, start, iterates, results)
            start += count
        vectors = results[:, WIDTH:][:, : vector.size]
        return Propagated(vectors, self.flows(held, self._rates), total)

    def flows(self, held: Floats, rates: Floats) -> ExitFlows:
        """From what the source of each single held, in the steps taken and in all computed."""
        times = held.T / np.where(self.steps.passes, 1.0, self.rate)
        return ExitFlows(*times[:, self.passing.size + self._merged] * rates[self.pattern.exits])


@kernel
def _arrange(
    sources: Indices,
    targets: Indices,
    heads: Indices,
    links: Indices,
    latest: Indices,
    reads: Indices,
    writes: Indices,
    cells: Offsets,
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
def start_step(steps: StepMatrix, old: Floats, new: Floats) -> None:
    for state in range(new.size):
        new[state] = steps.stay[state] * old[state]
    for block in range(steps.reads.size):
        add_product(new, steps.writes[block], steps.entries, block * WIDTH, old, steps.reads[block])


@helper
def finish_step(steps: StepMatrix, old: Floats, new: Floats, taken: float, totals: Floats) -> None:
    """`taken` is the probability that this step comes before the end."""
    for single in range(steps.singles.size):
        source = np.uint32(steps.sources[single])
        # A passing state hands on what it got in this step; a holding one what it had before it.
        held = new[source] if steps.passes[single] else old[source]
        totals[single, 0] += taken * held
        totals[single, 1] += held
        new[np.uint32(steps.targets[single])] += held * steps.singles[single]
    for position in range(steps.passing.size):
        new[steps.passing[position]] = 0.0


@kernel
def _iterate(
    steps: StepMatrix,
    iterates: Floats,
    latest: int,
    first: int,
    count: int,
    ring: int,
    taken: Floats,
    totals: Floats,
) -> int:
    """Go on from row `latest`, putting steps first..count-1 in the rows of a ring."""
    if first == 0 and latest == 0:
        latest = 1
        for state in range(iterates.shape[1]):
            iterates[1, state] = iterates[0, state]
    for number in range(first, count):
        start_step(steps, iterates[latest], iterates[number % ring])
        finish_step(steps, iterates[latest], iterates[number % ring], taken[number], totals)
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
    for start in range(0, length, _MIXED_TOGETHER):
        for row in range(0, count, WIDTH):
            for output in range(rows.size):
                into, shares = rows[output] * length, output * count + row
                for at in range(start, min(start + _MIXED_TOGETHER, length), WIDTH):
                    add_rows(
                        results, into + at, mixture, shares, iterates, row * length + at, length
                    )
