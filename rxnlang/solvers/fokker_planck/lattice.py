"""The Fokker-Planck equation as a Markov chain on a fine lattice, written as another network.

The diffusion matrix is a sum of non-negative parts along lattice directions, so no rate is
negative, even with cross-diffusion. The drift is shared among the directions in proportion to
those parts. The chain's counts are x / spacing.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from rxnlang.equations.jumps import drift_and_diffusion, step_moments
from rxnlang.expr.nodes import (
    TIME,
    ZERO,
    Expr,
    apply,
    choose,
    name,
    names_in,
    number,
    substitute,
    total,
)
from rxnlang.expr.operations import evaluate
from rxnlang.network.kinetics import is_constant, propensity
from rxnlang.network.network import Network
from rxnlang.network.statements import Quantity, Reaction
from rxnlang.support.errors import UnsupportedError

Direction = tuple[int, ...]

# Each round of Selling's reduction lengthens a direction by at least one node.
_LONGEST_DIRECTION = 10_000
# A count this far below 0 is on the boundary, but for rounding.
_ROUNDING = 1e-9
# The boundary's ramp spans this small a part of a cell, so no node lies on it.
_RAMP_SLOPE = 1000
# The greatest rise of the potential across one cell; e^-100 is still far from underflow.
_STEEPEST = 100
# The least drift beside the diffusion, below which exp(x) - 1 in the fitted rate would be rounding.
_LEAST_DRIFT = 1e-6
# The share of the diffusion that each direction is lent, and the most of the drift that it carries.
_TRACE, _DRIFT_OF_TRACE = 1e-9, 1e-6


def diffusion_by_direction(network: Network, free: Sequence[str]) -> dict[Direction, Expr]:
    """The weights w with which the diffusion matrix of the `free` species is the sum of w e e'."""
    index = {key: position for position, key in enumerate(free)}
    axes = [tuple(int(i == j) for j in index.values()) for i in index.values()]
    parts: dict[Direction, list[Expr]] = defaultdict(list, {axis: [] for axis in axes})
    for reaction in network.reactions:
        rate = propensity(network, reaction)
        moments = dict(step_moments(network, reaction, index, 2))
        if moments.get((0, 1), ZERO) is ZERO:
            for i, axis in enumerate(axes):
                parts[axis].append(moments.get((i, i), ZERO) * rate)
            continue
        entries = [moments[key] for key in ((0, 0), (0, 1), (0, 1), (1, 1))]
        inputs = names_in(*(network.inline(entry, derived=True) for entry in entries))
        if inputs & network.assigned or not all(is_constant(network, entry) for entry in entries):
            raise UnsupportedError(
                "fokker_planck does not take steps that depend on the state, on t or on events "
                "in a reaction that moves both dimensions",
                "Use cme or simulate.",
                reaction.span,
            )
        matrix = np.reshape([evaluate(entry, network.values()) for entry in entries], (2, 2))
        for direction, weight in _selling(matrix).items():
            parts[direction].append(weight * rate)
    return {direction: total(terms) for direction, terms in parts.items()}


def require_events_on_parameters(network: Network) -> None:
    """An event's counts of molecules have no meaning on a lattice of another spacing."""
    for event in network.events:
        values = (network.inline(step.value) for step in event.assignments)
        touched = names_in(*values).union(step.target for step in event.assignments)
        for key in sorted(touched & network.species_index.keys())[:1]:
            raise UnsupportedError(
                f"fokker_planck takes timed events only on parameters, and this one uses '{key}'",
                "Use cme, lna, moments or simulate.",
                event.span,
            )


def lattice_network(
    network: Network,
    free: Sequence[str],
    counts: Mapping[str, Expr],
    spacings: Sequence[float],
    steady: bool,
) -> tuple[Network, list[Expr]]:
    """The chain, and the drift and diffusion that its rates are built on.

    `counts` gives each species by the `free` ones. Slanted directions need equal spacings.
    """

    def placed(expr: Expr, shift: Sequence[int] = (0, 0)) -> Expr:
        position = {name(key): (name(key) + shift[i]) * spacings[i] for i, key in enumerate(free)}
        return substitute(substitute(expr, {name(k): v for k, v in counts.items()}), position)

    def stays_inside(shift: Direction) -> Expr:
        """1 or 0 on the nodes. Between them a ramp keeps the chain's ODE from chattering."""
        least = apply("min", 0, *(placed(count, shift) + _ROUNDING for count in counts.values()))
        return apply("max", 0, 1 + least * (_RAMP_SLOPE / min(1.0, *spacings)))

    terms = drift_and_diffusion(network, free)
    drifts = [placed(terms.get((i,), ZERO)) / spacing for i, spacing in enumerate(spacings)]
    # Between whole counts a propensity such as x*(x - 1) dips below zero.
    diffusions = {
        e: apply("max", placed(weight), 0) / spacings[0 if e[0] else 1] ** 2
        for e, weight in diffusion_by_direction(network, free).items()
    }
    # Where a propensity is undefined the chain stops, and the solver reports it if it gets there.
    activity = total(apply("abs", x) for x in [*drifts, *diffusions.values()])
    is_defined = apply("lt", substitute(activity, {TIME: ZERO}), math.inf)
    reactions = []
    for direction, drift in _shared_drift(drifts, diffusions).items():
        for sign in (1, -1):
            step = tuple(sign * size for size in direction)
            rate = (_fitted_rate if steady else _central_rate)(sign * drift, diffusions[direction])
            # A node on the boundary holds only half a cell.
            rate *= 2 - stays_inside(tuple(-size for size in step))
            updates = tuple(
                (key, number(size)) for key, size in zip(free, step, strict=True) if size
            )
            rate = choose(is_defined, rate * stays_inside(step), 0)
            reactions.append(Reaction(rate, updates=updates))
    values, derived = network.values(), network.derived
    lattice = Network(
        tuple(Quantity(key, ZERO, span=network.quantities[key].span) for key in free),
        tuple(
            Quantity(item.name, derived.get(item.name, number(values[item.name])))
            for item in network.parameters
        ),
        tuple(reactions),
        network.definitions,
        network.functions,
        events=network.events,
    )
    return lattice, [placed(term) for term in terms.values()]


def _central_rate(drift: Expr, diffusion: Expr) -> Expr:
    """Gives the exact drift, and the exact diffusion wherever that is the larger."""
    if "t" in names_in(drift, diffusion):
        # A corner that each node meets at another time would force very short steps.
        blend = (diffusion**8 + drift**8) ** 0.125
        return apply("abs", blend + drift) / 2
    return (apply("max", diffusion, apply("abs", drift)) + drift) / 2


def _fitted_rate(drift: Expr, diffusion: Expr) -> Expr:
    """Scharfetter and Gummel's rate, which gets the height of a barrier right."""
    size = apply("max", apply("abs", drift), _LEAST_DRIFT * diffusion, 1e-300)
    # Capped, so that a steep slope is still climbed now and then, as by the diffusion itself.
    steepness = apply("min", 2 * size / diffusion, _STEEPEST)
    uphill = apply("min", size / (apply("exp", steepness) - 1), diffusion)
    return uphill + apply("max", drift, 0)


def _shared_drift(drifts: list[Expr], diffusions: dict[Direction, Expr]) -> dict[Direction, Expr]:
    """The parts c with drift = sum of c e, each as small beside its diffusion as can be."""
    if len(diffusions) == len(drifts):
        return dict(zip(diffusions, drifts, strict=True))
    # With a trace of diffusion on every direction, any drift has somewhere to go.
    trace = _TRACE * total(diffusions.values()) + 1e-100
    shares = {direction: diffusion + trace for direction, diffusion in diffusions.items()}
    whole = total(_cross(e, f) ** 2 * shares[e] * shares[f] for e, f in combinations(shares, 2))
    across = {f: drifts[0] * f[1] - drifts[1] * f[0] for f in shares}
    parts = {
        e: shares[e] * total(_cross(e, f) * shares[f] * across[f] for f in shares) / whole
        for e in shares
    }
    # That trace must not carry a count off a boundary that it cannot leave.
    least = _DRIFT_OF_TRACE * total(apply("abs", part) for part in drifts)
    return {
        e: drift - apply("min", least, apply("max", -least, drift)) * apply("not", diffusions[e])
        for e, drift in parts.items()
    }


def _cross(first: Direction, second: Direction) -> int:
    return first[0] * second[1] - first[1] * second[0]


def _selling(matrix: np.ndarray) -> dict[Direction, float]:
    """Selling's decomposition of a positive semi-definite 2 x 2 matrix along whole directions."""
    base = [np.array(vector) for vector in ((1, 0), (0, 1), (-1, -1))]
    triples, slack = ((0, 1, 2), (0, 2, 1), (1, 2, 0)), 1e-12 * np.trace(matrix)
    for _ in range(_LONGEST_DIRECTION):
        acute = [(i, j) for i, j, _ in triples if base[i] @ matrix @ base[j] > slack]
        if not acute:
            weights = {_across(base[k]): float(-base[i] @ matrix @ base[j]) for i, j, k in triples}
            return {direction: weight for direction, weight in weights.items() if weight > slack}
        first, second = (base[i] for i in acute[0])
        base = [-first, second, first - second]
    raise UnsupportedError(
        f"fokker_planck does not take a step {_LONGEST_DIRECTION:,} times another in one reaction",
        "Use lna or simulate.",
    )


def _across(vector: np.ndarray) -> Direction:
    x, y = vector.tolist()
    return max((-y, x), (y, -x))
