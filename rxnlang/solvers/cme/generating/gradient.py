"""From the cotangents of the coefficients to those of the parameters."""

from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache

import numpy as np

from rxnlang.expr.derivatives import differentiate
from rxnlang.expr.nodes import Expr, names_in
from rxnlang.expr.operations import evaluate
from rxnlang.solvers.cme.generating.history import History
from rxnlang.support.arrays import Floats, Integers


def by_parameters(
    history: History,
    inputs: tuple[Expr, ...],
    stretches: Integers,
    times: Floats,
    by_input: Floats,
    names: Collection[str],
) -> dict[str, float]:
    """`by_input` is by step, stage and input. Each step is in one of the `stretches`."""
    epochs = np.array([stretch.epoch for stretch in history.stretches], int)[stretches]
    assigned = {epoch.target for epoch in history.epochs}
    totals: dict[str, float] = defaultdict(float)
    for number in range(len(history.epochs) - 1, history.own_epoch - 1, -1):
        epoch, rows = history.epochs[number], epochs == number
        own = by_input[rows].reshape(-1, len(inputs)) if inputs else np.empty((0, 0))
        given = {**epoch.values, "t": times[rows].ravel()}
        for cotangents, expr in zip(own.T, inputs, strict=True):
            for key, derivative in _derivatives(expr) if cotangents.any() else ():
                if key in names or key in assigned:
                    terms = cotangents * evaluate(derivative, given)
                    totals[key] += float(terms.sum(where=cotangents != 0))
        if epoch.target and epoch.value and (total := totals.pop(epoch.target, 0.0)):
            before = {**history.epochs[number - 1].values, "t": epoch.values["t"]}
            for key, derivative in _derivatives(epoch.value):
                totals[key] += total * float(evaluate(derivative, before))
    return {key: totals[key] for key in names}


@lru_cache(maxsize=4096)
def _derivatives(expr: Expr) -> list[tuple[str, Expr]]:
    return [(key, differentiate(expr, key)) for key in sorted(names_in(expr) - {"t"})]
