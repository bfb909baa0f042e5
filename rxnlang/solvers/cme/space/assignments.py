"""What an event, or a random start, does to a distribution."""

from collections.abc import Iterable, Mapping

import numpy as np

from rxnlang.expr.nodes import Expr, names_in
from rxnlang.expr.operations import evaluate, is_count
from rxnlang.network.network import Network
from rxnlang.numerics.ctmc.arrays import sums
from rxnlang.solvers.cme.limits import Limits
from rxnlang.solvers.cme.space.lookup import distinct
from rxnlang.solvers.cme.space.outcomes import Outcomes
from rxnlang.support.arrays import Floats, States
from rxnlang.support.errors import SimulationError, Span, UnsupportedError

Step = tuple[str, Expr, Span | None]


def assign(
    network: Network,
    steps: Iterable[Step],
    values: dict[str, float],
    start: tuple[States, Floats],
    limits: Limits,
    allowed: float,
) -> tuple[States, Floats]:
    """The distribution after each inlined step in turn, less at most `allowed` of its tails.

    The parameters in `values` are updated. A target that is no quantity is a local name.
    """
    counts, weights = start
    columns = dict(zip(network.species_index, counts.T.astype(np.float64), strict=True))
    steps = list(steps)
    # A draw lists its outcomes from every state, so the unlikely ones go before it as well.
    share = allowed / (len(steps) + 1)
    columns, weights = _pruned(columns, weights, share)
    for target, expr, span in steps:
        if not weights.size:
            # With no cell left, no value matters any more.
            break
        if target in network.quantities and target not in network.species_index:
            values[target] = _one_value(
                target, _outcomes(expr, columns, values, limits, span)[1], span
            )
        else:
            columns, weights = _assigned(target, expr, span, columns, values, weights, limits)
            if target in network.species_index:
                columns[target] = _as_counts(target, columns[target], values["t"], span)
            columns, weights = _pruned(columns, weights, share)
    for key, formula in network.derived.items():
        if not names_in(formula) & {"t", *network.species_index}:
            values[key] = float(evaluate(formula, values))
    counts, rows = distinct(
        _table([columns[key] for key in network.species_index], weights.size, int)
    )
    return counts, sums(rows, weights, len(counts))


def _pruned(
    columns: dict[str, Floats], weights: Floats, allowed: float
) -> tuple[dict[str, Floats], Floats]:
    kept = weights * weights.size > allowed
    return {key: column[kept] for key, column in columns.items()}, weights[kept]


def _table(columns: list[Floats], size: int, kind: type = float) -> States:
    """Rows for `distinct`, which compares floats by their bits."""
    return np.ascontiguousarray(np.reshape(columns, (len(columns), size)).T, kind).view(np.int64)


def _outcomes(
    expr: Expr,
    columns: Mapping[str, Floats],
    values: Mapping[str, float],
    limits: Limits,
    span: Span | None,
    size: int | None = None,
) -> tuple[np.ndarray, Floats, Outcomes]:
    """Which distinct input each case has, then the values that all those inputs can give."""
    read = sorted(names_in(expr) & columns.keys())
    size = len(columns[read[0]]) if read else size or 1
    inputs, kinds = distinct(_table([columns[key] for key in read], size))
    given = dict(zip(read, inputs.view(np.float64).T, strict=True))
    cases = Outcomes({**values, **given}, np.ones(len(inputs)), limits)
    cases.assign("<result", expr, span)
    return kinds, cases.column("<result"), cases


def _assigned(
    target: str,
    expr: Expr,
    span: Span | None,
    columns: dict[str, Floats],
    values: Mapping[str, float],
    weights: Floats,
    limits: Limits,
) -> tuple[dict[str, Floats], Floats]:
    """One assignment as a product of two tables: (the rest, input) and (input, new value)."""
    from scipy.sparse import csr_array

    kinds, results, cases = _outcomes(expr, columns, values, limits, span, weights.size)
    bits, which = distinct(_table([results], results.size))
    news = bits.view(np.float64)[:, 0]
    others = [key for key in columns if key != target]
    rests, groups = distinct(_table([columns[key] for key in others], weights.size))
    after = csr_array((cases.weights, (cases.origin, which)), (kinds.max() + 1, news.size))
    before = csr_array((weights, (groups, kinds)), (len(rests), after.shape[0]))
    products = float(np.diff(after.indptr)[kinds].sum(dtype=np.float64))
    size = min(products, len(rests) * news.size)
    limits.need(size * (40 + 24 * len(columns)), f"{size:,.0f} states after a draw")
    limits.spend(1e6 + 3 * products + 100 * size)
    joint = (before @ after).tocoo()
    kept = dict(zip(others, rests.view(np.float64)[joint.row].T, strict=True))
    return {**kept, target: news[joint.col]}, joint.data


def _one_value(target: str, results: Floats, span: Span | None) -> float:
    if (results == results[0]).all():
        return float(results[0])
    if np.isnan(results).any():
        raise SimulationError(f"this sets '{target}' to nan", "Look for 0/0 or log(-1).", span)
    raise UnsupportedError(
        f"the master equation has one value of '{target}' for all cells, but here it would vary",
        f"Make '{target}' a species if it is a count, or use simulate().",
        span,
    )


def _as_counts(target: str, results: Floats, time: float, span: Span | None) -> Floats:
    valid = is_count(results)
    if not valid.all():
        raise SimulationError(
            f"this sets '{target}' to {results[valid.argmin()]:.15g} at t = {time:.6g}, "
            "which is not a count of molecules",
            "Give a whole number from 0 on, as with round() or max(0, ...).",
            span,
        )
    return np.rint(results) + 0.0
