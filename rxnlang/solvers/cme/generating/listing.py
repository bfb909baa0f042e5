"""Tables as lists of states, on which any function of the counts can be worked out."""

from collections.abc import Mapping

import numpy as np

from rxnlang.expr.nodes import Expr
from rxnlang.expr.operations import evaluate
from rxnlang.results.distribution import Snapshot
from rxnlang.solvers.cme.generating.coordinates import Coordinates
from rxnlang.solvers.cme.generating.inversion import TAIL_SHARE, CountTable
from rxnlang.solvers.cme.generating.solution import TransformSolution
from rxnlang.solvers.cme.tails import MOMENT_TOLERANCE, SMALL_MOMENT, greatest_error

# The probability beyond a table, when it is carried further and further for a steep function.
_FAR_TAILS = (1e-20, 1e-60, 1e-280)
# A table's variance may differ from the exact one by this share with nothing left out.
_VARIANCE_ERROR = 1e-8


def as_snapshot(solution: TransformSolution, block: CountTable, output: int) -> Snapshot:
    is_possible = block.probabilities > 0
    count = int(is_possible.sum())
    solution.limits.need(8 * count * (2 * len(block.lows) + 1), f"{count:,} states")
    states = np.argwhere(is_possible) + np.array(block.lows, np.int64)
    values = solution.history.outputs[output].values
    return Snapshot(states, block.probabilities[is_possible], values)


def for_moments(
    solution: TransformSolution,
    coordinates: Coordinates,
    names: tuple[str, ...],
    block: CountTable,
    output: int,
    order: int,
) -> Snapshot:
    """A list that goes far enough for the moments of this order, or else says that it does not."""
    snapshot = as_snapshot(solution, block, output)
    missing = max(1 - snapshot.probabilities.sum(), 0) + solution.far_tail
    error = _moment_error(snapshot, coordinates, order, missing)
    if error == np.inf:
        # The function is not finite at a likely count, and nor is its moment.
        return snapshot
    variances = np.array([solution.variance(np.array(x))[output] for x in coordinates.directions])

    def distant_error(snapshot: Snapshot, mass: float) -> float:
        """What the table lacks of the exact variances shows how far off that mass lies."""
        means = snapshot.probabilities @ snapshot.states / snapshot.probabilities.sum()
        lacking = variances - snapshot.probabilities @ (snapshot.states - means) ** 2
        lacking *= lacking > max(solution.tol, _VARIANCE_ERROR) * (variances + SMALL_MOMENT)
        if not lacking.any():
            return 0.0
        farther = snapshot._replace(
            states=np.vstack([snapshot.states, np.rint(means + np.sqrt(lacking / mass))]),
            probabilities=np.append(snapshot.probabilities, 0.0),
        )
        return _moment_error(farther, coordinates, order, mass)

    error = max(error, distant_error(snapshot, max(missing, TAIL_SHARE * solution.tol)))
    for mass in _FAR_TAILS if len(coordinates.directions) == 1 else ():
        if error <= MOMENT_TOLERANCE * solution.tol:
            break
        block = solution.far_block(coordinates.directions[0], output, mass)
        snapshot = as_snapshot(solution, block, output)
        error = _moment_error(snapshot, coordinates, order, mass)
        error = max(error, distant_error(snapshot, TAIL_SHARE * solution.tol))
    unresolved: Mapping[str, int] = dict.fromkeys(names, order)
    return (
        snapshot
        if error <= greatest_error(solution.tol)
        else snapshot._replace(unresolved=unresolved)
    )


def _moment_error(
    snapshot: Snapshot, coordinates: Coordinates, order: int, missing: float
) -> float:
    """The relative error if the missing probability is where each function strays furthest."""
    given = {
        **snapshot.values,
        **dict(zip(coordinates.names, snapshot.states.T * 1.0, strict=True)),
    }

    def error(expr: Expr) -> float:
        values = np.broadcast_to(evaluate(expr, given), snapshot.probabilities.shape)
        if not np.isfinite(values).all():
            return np.inf
        mean = values @ snapshot.probabilities
        distances = np.abs(values - mean) ** order
        size = distances @ snapshot.probabilities + abs(mean) * (order == 1) + SMALL_MOMENT
        return float(distances.max() * missing / size)

    with np.errstate(over="ignore", invalid="ignore"):
        return max(map(error, coordinates.exprs))
