"""Whether the diffusion approximates the counts at all, which no finer grid can show.

It fails for scarce species, for steps as large as the spread, and in the weights of separate
peaks, whose error grows exponentially with the counts. The master equation is the judge wherever
it is cheap, and otherwise wherever one of these is present.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from rxnlang.equations.jumps import step_moments
from rxnlang.expr.nodes import ZERO, names_in, walk
from rxnlang.expr.operations import evaluate
from rxnlang.network.kinetics import propensity
from rxnlang.network.network import Network
from rxnlang.results.departure import departures
from rxnlang.results.distribution import Distribution, Snapshot
from rxnlang.solvers.fokker_planck.domain import Domain
from rxnlang.support.errors import UnsupportedError

# A share of the cells too small to cast doubt on the rest.
_NEGLIGIBLE = 1e-3
# The greatest gap between distribution functions. A peak one molecule wide has about 0.08.
_GREATEST_GAP = 0.1
# Reflection moves a count by about half a step, which is 5% of so many.
_SCARCE_STEPS = 10
# Bursts that spread a count by fewer steps than this leave it far from Gaussian.
_LUMPY_STEPS = 2

_AS_WRITTEN = "For this equation's solution whether or not it holds, pass check=False."


def held_to_counts(
    network: Network,
    domain: Domain,
    density: Distribution,
    exact: Distribution | None,
    solve_exactly: Callable[[], Distribution],
    miss: float,
) -> list[Snapshot]:
    """The master equation's snapshots up to the last output at which the density misses them.

    Those stand in while a count rises from 0. A density that misses at the end is refused.
    """
    if exact is None:
        doubt = _doubt(network, domain, density)
        if doubt is None:
            return []
        with suppress(UnsupportedError):
            exact = solve_exactly()
        if exact is None:
            raise UnsupportedError(
                f"the diffusion may not hold, as {doubt}, and the master equation is too large "
                "to check it against",
                f"Use simulate, or raise max_work. {_AS_WRITTEN}",
            )
    by_moments, outputs = departures(density, exact, miss), [(density, exact)]
    if density.times is not None:
        outputs = [(density.at(time), exact.at(time)) for time in density.times]
    for row in reversed(range(len(outputs))):
        cause = by_moments.get(row) or _gap(*outputs[row], miss)
        if cause and row == len(outputs) - 1:
            doubt = _doubt(network, domain, density)
            raise UnsupportedError(
                f"the diffusion does not hold for this model: {cause}"
                + (f"; {doubt}" if doubt else ""),
                f"Use cme, which is exact. {_AS_WRITTEN}",
            )
        if cause:
            return [_as_density(snapshot) for snapshot in exact.snapshots[: row + 1]]
    return []


def _as_density(snapshot: Snapshot) -> Snapshot:
    probabilities = snapshot.probabilities / snapshot.probabilities.sum()
    return snapshot._replace(states=snapshot.states.astype(np.float64), probabilities=probabilities)


def _gap(density: Distribution, exact: Distribution, miss: float) -> str | None:
    """In words, where one output's distribution function misses the master equation's."""
    (species, points, masses), (_, states, probabilities) = density.support(), exact.support()
    for column, key in enumerate(species):
        counts, places = np.unique(states[:, column], return_inverse=True)
        nodes, cells = np.unique(points[:, column], return_inverse=True)
        if counts.size > 1:
            cuts, edges = (counts[:-1] + counts[1:]) / 2, (nodes[:-1] + nodes[1:]) / 2
            below = np.cumsum(np.bincount(places, probabilities))[:-1]
            spread = np.cumsum(np.append(0, np.bincount(cells, masses)))
            # A cell's mass may lie anywhere in it, as that of extinction does at its very end.
            cell = np.searchsorted(edges, cuts)
            found = below.clip(spread[cell], spread[cell + 1])
            worst = abs(found - below).argmax()
            if abs(found - below)[worst] > max(_GREATEST_GAP, miss):
                return (
                    f"it gives {key} <= {counts[worst]} a probability of {found[worst]:.3g}, "
                    f"where the counts have {below[worst]:.3g}"
                )
    return None


def _doubt(network: Network, domain: Domain, density: Distribution) -> str | None:
    """In words, the first thing about the solution that a diffusion may get wrong."""
    if domain.has_several_peaks(density):
        return "the model has several stable states"
    moving = [key for key, count in domain.counts.items() if count.op != "number"]
    for snapshot in density.snapshots:
        means = snapshot.probabilities @ snapshot.states
        values = {**snapshot.values, **dict(zip(density.species, means.tolist(), strict=True))}
        for key in moving:
            column, step = network.species_index[key], _largest_step(network, key, values)
            counts = snapshot.states[:, column]
            near_zero = snapshot.probabilities[counts < _SCARCE_STEPS * step].sum()
            if near_zero > _NEGLIGIBLE or domain.least[column] < _SCARCE_STEPS * step:
                return f"'{key}' comes within {_SCARCE_STEPS} steps of 0"
            variance = snapshot.probabilities @ (counts - means[column]) ** 2
            if step > 1 and 0 < variance < (_LUMPY_STEPS * step) ** 2:
                return f"the steps of '{key}' are nearly as large as its spread"
    formulas = [propensity(network, reaction) for reaction in network.reactions]
    for node in walk([*formulas, *network.observables.values()]):
        for key in sorted(names_in(node).intersection(moving)) if node.op == "mod" else ():
            return f"a formula takes a remainder of '{key}'"
    return None


def _largest_step(network: Network, key: str, values: dict[str, float]) -> float:
    """The greatest root mean square of a reaction's step in this species."""
    squares = (
        evaluate(dict(step_moments(network, reaction, {key: 0}, 2)).get((0, 0), ZERO), values)
        for reaction in network.reactions
    )
    return float(np.sqrt(max(squares)))
