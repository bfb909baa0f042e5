"""The outputs in time. Where lost probability could spoil a moment, it solves again."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rxnlang.expr.nodes import Expr
from rxnlang.results.distribution import Snapshot
from rxnlang.solvers.cme import costs
from rxnlang.solvers.cme.initial import InitialDistribution
from rxnlang.solvers.cme.recorder import Recorder
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.cme.space.states import ESCAPED, TALLIES, WALLED
from rxnlang.solvers.cme.tails import MOMENT_TOLERANCE, no_errors, unresolved
from rxnlang.solvers.cme.transient.fsp import follow
from rxnlang.solvers.cme.transient.lost_probability import (
    error_at_distant_places,
    errors_of_excursions,
    errors_of_lineages,
)
from rxnlang.solvers.cme.transient.projection import Projection
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import RxnError

# Another solve aims this many times lower than would just do, and at least this many times lower.
_AIM, _LEAST_GAIN = 5, 30
# A tail that still matters with losses held to this share has no moment that can be had.
_LEAST_LOSS_SHARE = 1e-100
# A lineage whose variance is this many times what is allowed is too far out to try for.
_OUT_OF_REACH = 1e12
# Excursions are sought at the last output, and at each this many times earlier in their order.
_OUTPUTS_APART = 6


class Solution(NamedTuple):
    snapshots: list[Snapshot]
    is_bound: bool
    projection: Projection
    excursion_errors: Floats


def solve_in_time(
    chain: MarkovChain,
    first: InitialDistribution,
    times: Floats,
    tol: float,
    report: Callable[[float], None],
    sources: list[Expr] | None,
) -> Solution:
    """`sources` is as in `follow`. With them the chain is no model's own, nor are its moments."""
    limits, allowed = chain.limits, MOMENT_TOLERANCE * tol
    values = dict(chain.values)
    sought = {(times.size - 1) // _OUTPUTS_APART**power for power in range(4)}

    def attempt(loss_share: float) -> Solution:
        chain.values.update(values)
        recorder, is_bound = Recorder(limits, times.size, tol), first.is_bound
        outputs = follow(chain, first[:2], times, tol, report, sources, loss_share)
        worst = no_errors(chain.network)
        for time, (projection, vector) in zip(times.tolist(), outputs, strict=True):
            tallies = vector[-TALLIES:]
            # Until a blocked move is tried, reflection changes nothing.
            lost = tallies.sum() + chain.bounds.reflect * tallies[WALLED] + projection.slack
            moment_errors = first.moment_error + projection.moment_errors
            if sources is None and len(recorder.snapshots) in sought:
                excursions = errors_of_excursions(projection, vector, time)
                moment_errors, worst = moment_errors + excursions, np.maximum(worst, excursions)
            recorder.add(
                projection.space, vector[:-TALLIES], time, first.error + lost, moment_errors
            )
        return Solution(recorder.snapshots, is_bound and projection.is_bound, projection, worst)

    found, share = attempt(1.0), 1.0
    if sources is not None:
        return found
    limits.work = min(limits.work, limits.spent + max(costs.TRIAL, costs.REFINEMENT * limits.spent))
    distant = error_at_distant_places(found.projection, tol)
    while True:
        projection = found.projection
        lineages = errors_of_lineages(projection, times)
        is_in_reach = lineages[:, 1].max(axis=0) < _OUT_OF_REACH * allowed
        within_reach = np.maximum(lineages, found.excursion_errors)[:, :, is_in_reach]
        error = max(projection.moment_errors.max(initial=distant), within_reach.max(initial=0.0))
        if error <= allowed or share <= _LEAST_LOSS_SHARE:
            break
        lost = float(projection.tallies[ESCAPED])
        share = max(
            min(share / _LEAST_GAIN, lost / tol * allowed / error / _AIM), _LEAST_LOSS_SHARE
        )
        try:
            found, distant = attempt(share), 0.0
        except RxnError:
            # The distribution stands, and its snapshots say which moments do not.
            break
    for row, errors in enumerate(lineages if lineages.any() else ()):
        snapshot, orders = found.snapshots[row], unresolved(chain.network, errors, tol)
        for key, order in snapshot.unresolved.items():
            orders[key] = min(order, orders.get(key, order))
        found.snapshots[row] = snapshot._replace(unresolved=orders)
    return found
