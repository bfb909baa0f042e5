"""The outputs in time. Where lost probability could spoil a moment, it solves again."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rxnlang.expr.nodes import Expr, names_in
from rxnlang.expr.operations import Sign
from rxnlang.expr.properties import sign_of
from rxnlang.network.features import CHANGING, features_of
from rxnlang.results.distribution import Snapshot
from rxnlang.solvers.cme import costs
from rxnlang.solvers.cme.boxes import degree_in_counts
from rxnlang.solvers.cme.initial import InitialDistribution
from rxnlang.solvers.cme.recorder import Recorder
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.cme.space.states import ESCAPED, TALLIES, WALLED
from rxnlang.solvers.cme.stationary.modes import Modes
from rxnlang.solvers.cme.stationary.thresholds import switches_on_counts
from rxnlang.solvers.cme.tails import MOMENT_TOLERANCE
from rxnlang.solvers.cme.transient.fsp import follow
from rxnlang.solvers.cme.transient.projection import Projection
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import RxnError

# Another solve aims this many times lower than would just do, and at least this many times lower.
_AIM, _LEAST_GAIN = 5, 30
# A tail that still matters with losses held to this share has no moment that can be had.
_LEAST_LOSS_SHARE = 1e-100
# Past a threshold, lost probability is taken to count this many times over in a variance.
_THRESHOLD_WEIGHT = 1e8
# The solve itself sees what a threshold does within this many standard deviations of the mean.
_SIGHT = 3
# Distant modes are not sought for a loss below this share of `tol`: few would weigh enough.
_LOSS_TO_SEEK_MODES = 1e-4


class Solution(NamedTuple):
    snapshots: list[Snapshot]
    is_bound: bool
    projection: Projection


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

    def attempt(loss_share: float) -> Solution:
        chain.values.update(values)
        recorder, is_bound = Recorder(limits, times.size, tol), first.is_bound
        outputs = follow(chain, first[:2], times, tol, report, sources, loss_share)
        for time, (projection, vector) in zip(times.tolist(), outputs, strict=True):
            tallies = vector[-TALLIES:]
            # Until a blocked move is tried, reflection changes nothing.
            lost = tallies.sum() + chain.bounds.reflect * tallies[WALLED] + projection.slack
            moment_errors = first.moment_error + projection.moment_errors
            recorder.add(
                projection.space, vector[:-TALLIES], time, first.error + lost, moment_errors
            )
        return Solution(recorder.snapshots, is_bound and projection.is_bound, projection)

    found, share = attempt(1.0), 1.0
    if sources is not None:
        return found
    limits.work = min(limits.work, limits.spent + max(costs.TRIAL, costs.REFINEMENT * limits.spent))
    lost = float(found.projection.tallies[ESCAPED])
    error = max(found.projection.moment_errors.max(initial=0.0), _carried(found.projection, tol))
    while error > allowed and share > _LEAST_LOSS_SHARE:
        share = min(share / _LEAST_GAIN, lost / tol * allowed / error / _AIM)
        try:
            found = attempt(max(share, _LEAST_LOSS_SHARE))
        except RxnError:
            # The distribution stands, and its snapshots say which moments do not.
            break
        lost = float(found.projection.tallies[ESCAPED])
        error = found.projection.moment_errors.max(initial=0.0)
    return found


def _carried(projection: Projection, tol: float) -> float:
    """The error in a variance if what was lost went on to a distant mode or past a threshold."""
    chain, lost = projection.space.chain, float(projection.tallies[ESCAPED])
    has_jumps = switches_on_counts(chain.network, tuple(chain.propensities))
    least = MOMENT_TOLERANCE / _THRESHOLD_WEIGHT if has_jumps else _LOSS_TO_SEEK_MODES
    if lost < least * tol or not _may_switch(chain) or not projection.probabilities.any():
        return 0.0
    spread = projection.spread(projection.vector)
    try:
        if features_of(chain.network).keys() & CHANGING:
            chain = MarkovChain(chain.held_at(spread.means), None, chain.bounds, passing=True)
        modes = Modes(chain, spread.means.round().astype(np.int64)[None])
    except RxnError:
        return lost * _THRESHOLD_WEIGHT
    corners = np.reshape(modes.thresholds, (-1, projection.species))
    sight = _SIGHT * (2 + np.sqrt(np.maximum(spread.variances, spread.means)))
    if (np.abs(corners - spread.means) > sight).any():
        return lost * _THRESHOLD_WEIGHT
    return lost * float(spread.weights(modes.counts)[1].max()) if modes.are_several else 0.0


def _may_switch(chain: MarkovChain) -> bool:
    """Whether a rate is beyond bimolecular, or a species takes part in making itself."""
    return any(
        degree_in_counts(chain.network, rate) > 2
        or any(Sign.POSITIVE in sign_of(steps[key], {}) for key in names_in(rate) & steps.keys())
        for rate, steps in zip(chain.propensities, chain.steps, strict=True)
    ) and any(degree_in_counts(chain.network, rate) > 1 for rate in chain.propensities)
