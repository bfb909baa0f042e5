"""The transitions that some channels make from some states, with rates that can be differentiated.

The master equation's own `StateSpace` drops the far tail of a draw and fixes its chances. Here an
outlying cell may lie in that tail, and the chances follow the free parameters.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rxnlang.expr.nodes import Expr, name, names_in, substitute
from rxnlang.expr.operations import evaluate, is_whole
from rxnlang.inference.likelihoods.chances import chances_of, scores_of
from rxnlang.inference.likelihoods.channels import Channel, Channels
from rxnlang.inference.likelihoods.sums import Positions, tally
from rxnlang.kernels.compiling import kernel
from rxnlang.network.counts import bad_propensity, negative_count
from rxnlang.network.network import Network
from rxnlang.solvers.cme.space.lookup import distinct
from rxnlang.solvers.cme.space.pmfs import CountDistributions
from rxnlang.support.arrays import Floats, States
from rxnlang.support.errors import SimulationError, Span, UnsupportedError

MAX_TRANSITIONS = 10_000_000


class _Draw(NamedTuple):
    """The transitions in `among` have the chances at `cells`, in a table with a row for each of the
    states `rows` and a column for each of `size` values. `columns` are its arguments'."""

    law: str
    span: Span | None
    columns: range
    rows: Positions
    size: int
    cells: Positions
    among: slice = slice(0)


class Weights(NamedTuple):
    """`rates` are 0 at the `faults`, which are errors only if their states are ever reached."""

    values: Mapping[str, float]
    table: Floats
    rates: Floats
    shares: Floats | None
    faults: Positions


class Transitions:
    """Transition e leads from `states[sources[e]]` to `ends[e]`, unless that is past `high` in the
    species `overflows[e]` (else -1), or is `negative`."""

    def __init__(self, network: Network, channels: Channels, states: States, high: States) -> None:
        self._network, self._channels, self._high = network, channels, high
        self.states, self._points = states, states.astype(np.float64)
        self._draws: list[_Draw] = []
        parts = [(np.empty(0, np.intp), states[:0], np.empty(0, np.intp))]
        for position, channel in enumerate(channels.each):
            sources, ends = self._listed(position, channel, sum(part[0].size for part in parts))
            parts.append((sources, ends, np.full(sources.size, position)))
        self.sources, self.ends, self._which = map(np.concatenate, zip(*parts, strict=True))
        self._cells = self._which * len(states) + self.sources
        self._basis = channels.formulas.basis(network.values(), self._points)
        self.negative = (self.ends < 0).any(axis=1)
        over = self.ends > high
        self.overflows = np.where(over.any(axis=1) & ~self.negative, over.argmax(axis=1), -1)
        self.inside = (self.overflows < 0) & ~self.negative

    def weigh(self, values: Mapping[str, float]) -> Weights:
        table = self._channels.formulas.table(values, self._points, self._basis)
        rates, shares = table.take(self._cells), None
        if self._draws:
            shares = np.ones(rates.size)
            for draw in self._draws:
                shares[draw.among] *= self._chances(draw, table)[1].take(draw.cells)
            rates *= shares
        faults = np.empty(rates.size, np.intp)
        faults = faults[: _clear_faults(rates, self.negative, faults)].copy()
        return Weights(values, table, rates, shares, faults)

    def gradient(self, weights: Weights, gains: Floats) -> Floats:
        """The slope by each live name, of something whose slopes by the rates are `gains`."""
        table = weights.table
        shared = gains if weights.shares is None else gains * weights.shares
        by_table = tally(self._cells, shared, table.size).reshape(table.shape)
        for draw in self._draws:
            arguments, chances = self._chances(draw, table)
            by_logs = gains[draw.among] * weights.rates[draw.among]
            by_logs = tally(draw.cells, by_logs, chances.size).reshape(chances.shape)
            scores = scores_of(draw.law, arguments, chances)
            for column, score in zip(draw.columns, scores, strict=True):
                by_table[column, draw.rows] += (by_logs * score).sum(axis=1)
        return self._channels.formulas.gradient(weights.values, self._points, self._basis, by_table)

    def require_sound(self, weights: Weights, reached: NDArray[np.bool_]) -> None:
        """Raise the error of any fault in a state that is reached."""
        for fault in weights.faults[reached[self.sources[weights.faults]]]:
            network, channel = self._network, self._channels.each[self._which[fault]]
            counts = self.states[self.sources[fault]].tolist()
            state = dict(zip(network.species_index, counts, strict=True))
            rate, time = float(weights.table.take(self._cells[fault])), weights.values["t"] or None
            lacking = network.species[self.ends[fault].argmin()].name
            if channel.reaction is None:
                cause = f"this makes '{lacking}' negative at t = {time or 0:.6g}"
                raise SimulationError(cause, "Keep it a count, as with max(0, ...).", channel.span)
            if 0 < rate < np.inf:
                raise negative_count(network, channel.reaction, lacking, state, time)
            raise bad_propensity(network, channel.reaction, rate, state, time)

    def _chances(self, draw: _Draw, table: Floats) -> tuple[list[Floats], Floats]:
        arguments = [table[column, draw.rows, None] for column in draw.columns]
        chances = chances_of(draw.law, arguments, draw.size)
        if not np.isfinite(chances).all():
            CountDistributions(draw.law, [argument.ravel() for argument in arguments], draw.span)
        return arguments, chances

    def _given(self, rows: Positions | slice) -> dict[str, Any]:
        columns = zip(self._network.species_index, self._points[rows].T, strict=True)
        return {**self._network.values(), **dict(columns)}

    def _listed(self, position: int, channel: Channel, before: int) -> tuple[Positions, States]:
        """The source and end of each way for one channel to fire. Its draws are noted."""
        possible = evaluate(self._channels.possible[position], self._given(slice(None)))
        sources = np.flatnonzero(np.broadcast_to(possible, len(self.states)))
        draws: list[_Draw] = []
        for key, node in channel.draws if sources.size else ():
            column = self._first_column(position) + sum(len(draw.columns) for draw in draws)
            draw, parents = self._drawn(key, node, channel.span, column, sources, before)
            draws = [*(item._replace(cells=item.cells[parents]) for item in draws), draw]
            sources = sources[parents]
        index, given, steps = self._network.species_index, self._given(sources), dict(channel.steps)
        for number, ((key, node), draw) in enumerate(zip(channel.draws, draws, strict=False)):
            given[f"<draw {number}"] = (draw.cells % draw.size).astype(np.float64)
            steps[key] = substitute(steps[key], {node: name(f"<draw {number}")})
        ends = self.states[sources]
        for key, step in steps.items() if sources.size else ():
            ends[:, index[key]] += _whole(evaluate(step, given), key, channel.span)
        for (key, _), draw in zip(channel.draws, draws, strict=False):
            ends[draw.cells % draw.size == draw.size - 1, index[key]] = self._high[index[key]] + 1
        among = slice(before, before + sources.size)
        self._draws += [draw._replace(among=among) for draw in draws]
        return sources, ends

    def _first_column(self, position: int) -> int:
        each = self._channels.each
        return len(each) + sum(len(node.args) for item in each[:position] for _, node in item.draws)

    def _drawn(
        self, key: str, node: Expr, span: Span | None, column: int, sources: Positions, before: int
    ) -> tuple[_Draw, Positions]:
        """Split each case by a draw's values, and say which case each new one comes from."""
        index, law = self._network.species_index, node.value[0]
        read = [index[other] for other in names_in(*node.args) & index.keys()]
        inputs, kinds = distinct(self.states[sources][:, read])
        rows = np.empty(len(inputs), np.intp)
        rows[kinds] = sources
        size = int(self._high[index[key]]) + 2
        counts = np.full(sources.size, size)
        if law == "binomial":
            trials = np.broadcast_to(evaluate(node.args[0], self._given(rows)), rows.shape)
            CountDistributions(law, (trials, np.zeros(rows.size)), span)
            counts = np.rint(trials).astype(np.intp)[kinds] + 1
            size = int(counts.max()) + 1
        if before + counts.sum() > MAX_TRANSITIONS:
            raise too_large(self._network, self._high)
        parents = np.repeat(np.arange(sources.size), counts)
        values = np.arange(parents.size) - (np.cumsum(counts) - counts)[parents]
        cells = kinds[parents].astype(np.intp) * size + values
        return _Draw(law, span, range(column, column + len(node.args)), rows, size, cells), parents


@kernel
def _clear_faults(rates: Floats, negative: NDArray[np.bool_], faults: Positions) -> int:
    """List the rates that are no rates or would make a count negative, and make them 0."""
    count = 0
    for move in range(rates.size):
        if not 0 <= rates[move] < np.inf or (negative[move] and rates[move] > 0):
            rates[move], faults[count] = 0.0, move
            count += 1
    return count


def _whole(step: Any, key: str, span: Span | None) -> States:
    whole = np.atleast_1d(is_whole(step))
    if not whole.all():
        raise SimulationError(
            f"this changes '{key}' by {np.ravel(step)[whole.argmin()]:.15g}, "
            "which is not a count of molecules",
            "Give a whole number, as with round().",
            span,
        )
    return np.rint(step).astype(np.int64)


def too_large(network: Network, high: States) -> UnsupportedError:
    widest = int(high.argmax())
    return UnsupportedError(
        f"the likelihood needs too many states, with '{network.species[widest].name}' "
        f"reaching {high[widest]:,}",
        "Look for a stray count in the data, or a species that grows without limit; "
        "or fit a model with fewer species that vary widely.",
    )
