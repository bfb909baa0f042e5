"""From the probabilities of states to those of what was counted."""

from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np

from rxnlang.expr.nodes import Expr, name, names_in
from rxnlang.expr.operations import evaluate, is_count
from rxnlang.inference.cells import MISSING, Cells
from rxnlang.inference.likelihoods.chances import log_binomial
from rxnlang.inference.likelihoods.dynamics import Dynamics, refusal
from rxnlang.inference.likelihoods.lattice import Lattice
from rxnlang.inference.likelihoods.sums import Positions, log_sums, tally
from rxnlang.inference.likelihoods.transitions import too_large
from rxnlang.solvers.cme.space.lookup import distinct
from rxnlang.support.arrays import Floats, States
from rxnlang.support.errors import UnknownNameError, suggest

Capture = float | Mapping[str, float]

_MAX_PAIRS = 30_000_000


class Probe(NamedTuple):
    """What one column counts, and the chance that it counts each molecule."""

    name: str
    expr: Expr
    capture: float


def probes_for(dynamics: Dynamics, names: tuple[str, ...], capture: Capture) -> list[Probe]:
    chances = dict(capture) if isinstance(capture, Mapping) else dict.fromkeys(names, capture)
    for key, chance in chances.items():
        if key not in names:
            raise UnknownNameError(f"'{key}' in capture is not counted", suggest(str(key), names))
        if isinstance(chance, bool) or not isinstance(chance, Real):
            raise TypeError(f"capture must be a number, or a dict of them by name, not {chance!r}")
        if not 0 < chance <= 1:
            raise ValueError(f"capture is a chance above 0 and at most 1, not {chance}")
    probes = [Probe(key, dynamics.expand(name(key)), chances.get(key, 1.0)) for key in names]
    for position, probe in enumerate(probes):
        used = names_in(probe.expr)
        for key in sorted(used & dynamics.varying):
            what = f"the observable '{probe.name}', since '{key}' in it is free or changes"
            raise refusal(
                what, "A column counts molecules; for those that are missed, give capture."
            )
        for other in probes[:position]:
            shared = used & names_in(other.expr) & {*dynamics.species}
            if shared and min(probe.capture, other.capture) < 1:
                what = (
                    f"capture with '{other.name}' and '{probe.name}', which share '{min(shared)}'"
                )
                raise refusal(what, "Use columns that count different molecules.")
    return probes


class Readout:
    """Pairs each kind of cell with the places in the vectors that could give it."""

    def __init__(self, lattice: Lattice, probes: list[Probe], cells: Cells) -> None:
        self._lattice, self._count = lattice, len(cells.counts)
        self._captures = np.array([probe.capture for probe in probes])
        amounts = _amounts(lattice, probes)
        patterns, which = distinct((cells.counts != MISSING).astype(np.int64))
        parts = []
        for number, seen in enumerate(patterns.astype(bool)):
            kinds = np.flatnonzero(which == number)
            among, states, logs = self._pairs(cells.counts[kinds], amounts, seen)
            parts.append((kinds[among], states, logs))
        self._kinds, states, self._logs = map(np.concatenate, zip(*parts, strict=True))
        self._places = cells.moments[self._kinds] * lattice.length + states

    def read(self, vectors: Floats) -> tuple[Floats, Floats]:
        """Each kind's log-probability, and each pair's share of it."""
        return log_sums(self._kinds, vectors.take(self._places) + self._logs, self._count)

    def pulls(self, weights: Floats, shares: Floats, vectors: Floats) -> Floats:
        each = weights[self._kinds] * shares
        return tally(self._places, each, vectors.size).reshape(vectors.shape)

    def _pairs(
        self, counts: States, amounts: States, seen: np.ndarray
    ) -> tuple[Positions, Positions, Floats]:
        """Join on the columns that count every molecule, then weigh by those that miss some."""
        exact = seen & (self._captures == 1)
        keys = distinct(np.concatenate([amounts[:, exact], counts[:, exact]]))[1]
        of_states, of_cells = keys[: len(amounts)], keys[len(amounts) :]
        order = np.argsort(of_states, kind="stable")
        first, stop = (of_states[order].searchsorted(of_cells, side) for side in ("left", "right"))
        sizes = stop - first
        if sizes.sum() > _MAX_PAIRS:
            raise too_large(self._lattice.dynamics.network, self._lattice.high)
        among = np.repeat(np.arange(len(counts)), sizes)
        states = order[np.arange(among.size) + (stop - np.cumsum(sizes))[among]]
        logs = np.zeros(among.size)
        for column in np.flatnonzero(seen & ~exact):
            enough = amounts[states, column] >= counts[among, column]
            among, states, logs = among[enough], states[enough], logs[enough]
            logs += log_binomial(
                counts[among, column], amounts[states, column], self._captures[column]
            )
        return among, states, logs


def _amounts(lattice: Lattice, probes: list[Probe]) -> States:
    """What each probe would count in each state, if it missed nothing."""
    dynamics, states = lattice.dynamics, lattice.states
    columns = zip(dynamics.species, states.T.astype(np.float64), strict=True)
    given = {**dynamics.network.values(), **dict(columns)}
    amounts = np.empty((len(states), len(probes)), np.int64)
    for column, probe in enumerate(probes):
        values = np.broadcast_to(evaluate(probe.expr, given), len(states))
        whole = is_count(values)
        if not whole.all():
            raise refusal(
                f"'{probe.name}' as a column, since it can be {values[whole.argmin()]:.6g}",
                "An observable that is counted must be a whole number from 0 on, as with round().",
            )
        amounts[:, column] = np.rint(values)
    return amounts
