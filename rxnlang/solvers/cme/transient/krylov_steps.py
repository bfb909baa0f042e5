"""A Krylov step of a projection, on a space that is first widened to hold all of its course."""

from functools import cache, partial

import numpy as np

from rxnlang.numerics.ctmc.krylov import IMPLICIT_STEPS, KrylovStep, krylov_step
from rxnlang.numerics.ctmc.resolvent import Resolvent
from rxnlang.solvers.cme import costs
from rxnlang.solvers.cme.limits import TooLarge
from rxnlang.solvers.cme.space.expansion import widened
from rxnlang.solvers.cme.space.states import ESCAPED, TALLIES, StateSpace
from rxnlang.solvers.cme.tails import MOMENT_TOLERANCE, Spread, no_errors
from rxnlang.solvers.cme.transient.monitor import Monitor
from rxnlang.solvers.cme.transient.projection import Projection, pattern_of
from rxnlang.solvers.ode import ode
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import RxnError

# Shares of a step's error: what the trial may lose, what widening aims at, and the basis's own.
_TRIAL_SHARE, _WIDENING_SHARE, _BASIS_SHARE = 1 / 4, 1 / 20, 1 / 2
# The noise is that of a smaller basis, with no signs to cancel, so it overstates this many times.
_NOISE_EXCESS = 10
# So many steps of a trial move the peak little, beside its width in the trial.
_GROUP = 4
# A trial that has lost this much has shown where to widen.
_MUCH_LOST = 0.01
# A basis seldom follows a peak for this many of its widths. And if it grows by this many factors
# of e, the implicit steps of the trial give it a far too heavy tail.
_FARTHEST, _WIDEST = 12.0, 1.5
# The final pace is that over this share of the step. Below this count, no growth is fast.
_LAST_SHARE, _LOW_COUNT = 0.01, 10


def is_krylov_cheaper(projection: Projection, duration: float) -> bool:
    rival = costs.uniformization_stretch(projection.uniformization, duration)
    return costs.krylov_step(_resolvent(projection.space)) < rival


def take_krylov_step(
    projection: Projection, durations: Floats, allowed: float, monitor: Monitor
) -> Floats | None:
    """The vector after each duration, with the projection moved to their space and charged.

    None, and nothing has changed, if the space grows too wide or the basis stalls.
    """
    space, limits, span = projection.space, projection.limits, float(durations[-1])
    start, loss = np.append(projection.probabilities, np.zeros(TALLIES)), projection.loss_share
    is_too_far = cache(partial(_is_too_far, projection, span))
    while True:
        resolvent = _resolvent(space)
        work = costs.krylov_step(resolvent)
        if (
            space.bytes + costs.krylov_bytes(resolvent, len(durations)) > limits.free
            or work > costs.rival_of_krylov(projection.uniformization, span, space.size)
            or (
                work > costs.DEAR_KRYLOV and space.size > 2 * projection.space.size and is_too_far()
            )
        ):
            return None
        limits.spend(costs.krylov_trial(resolvent))
        resolvent.factor(IMPLICIT_STEPS / span, space.rates)
        trial = _trial(resolvent, start)
        lost = trial[-1][0][ESCAPED - TALLIES]
        if lost <= _TRIAL_SHARE * allowed * loss:
            break
        try:
            flows = np.sum([flows for _, flows in trial], axis=0)
            space = widened(space, flows, _WIDENING_SHARE * allowed * loss)
        except TooLarge:
            return None
        monitor.review(space)
        start = space.vector(projection.space.states, projection.probabilities)
        start = np.append(start, np.zeros(TALLIES))
    moment_errors = _moment_errors(space, trial)
    del trial
    noise_errors = no_errors(space.chain.network)

    def has_moments(step: KrylovStep) -> bool:
        noise_errors[:] = _noise_errors(space, step)
        return noise_errors.max(initial=0.0) <= MOMENT_TOLERANCE * allowed

    found = krylov_step(
        resolvent,
        start,
        durations * (IMPLICIT_STEPS / span),
        # What is rarer than the basis's error is cut as noise, and so is lost too.
        _BASIS_SHARE * allowed * loss,
        lambda count: limits.spend(costs.krylov_vector(resolvent, count)),
        has_moments,
    )
    if found is None:
        return None
    escaped = found.vectors[-1, ESCAPED - TALLIES]
    if escaped > max(_BASIS_SHARE * allowed, found.error):
        return None
    found.vectors[:, -TALLIES:] += projection.tallies
    projection.move_to(space)
    projection.moment_errors += moment_errors * (min(escaped, lost) / lost if lost else 0.0)
    projection.moment_errors += noise_errors
    projection.slack, projection.is_bound = projection.slack + found.error, False
    return found.vectors


def _resolvent(space: StateSpace) -> Resolvent:
    space.chain.limits.spend(costs.ORDERING * space.size)
    return Resolvent(pattern_of(space), space.states)


def _trial(resolvent: Resolvent, vector: Floats) -> list[tuple[Floats, Floats]]:
    """Implicit Euler steps, which spread further than the chain does: each vector and its flows."""
    steps = [resolvent.step(vector)]
    while len(steps) < IMPLICIT_STEPS and steps[-1][0][ESCAPED - TALLIES] <= _MUCH_LOST:
        steps.append(resolvent.step(steps[-1][0]))
    return steps


def _moment_errors(space: StateSpace, trial: list[tuple[Floats, Floats]]) -> Floats:
    """Those from what the trial lost. Its steps go in groups, each with the spread at its end."""
    errors, escapes = no_errors(space.chain.network), space.fates == ESCAPED
    for first in range(0, len(trial), _GROUP) if escapes.any() else ():
        vectors, flows = zip(*trial[first : first + _GROUP], strict=True)
        spread = Spread(space.chain, space.states, vectors[-1][:-TALLIES])
        errors += spread.errors(space.ends, sum(flows) * escapes)
    return errors


def _noise_errors(space: StateSpace, step: KrylovStep) -> Floats:
    """In the moments at the first and last outputs, where a basis is at its worst."""
    errors = []
    for row in {0, len(step.vectors) - 1}:
        spread = Spread(space.chain, space.states, step.vectors[row, :-TALLIES])
        errors.append(spread.errors(space.states, step.noise[row, :-TALLIES]))
    return np.max(errors, axis=0) / _NOISE_EXCESS


def _is_too_far(projection: Projection, duration: float) -> bool:
    """Whether the rate equations move or multiply the counts too much, at their final pace."""
    chain, spread = projection.space.chain, projection.spread(projection.vector)
    centre, variances = spread.means, spread.variances
    if chain.bounds.are_given:
        return False
    try:
        path = ode(chain.held_at(centre), duration * np.array([1 - _LAST_SHARE, 1.0]))
    except RxnError:
        return False
    earlier, final = np.array([path[key].values for key in chain.network.species_index]).T
    # The peak is taken to keep its Fano factor, or to reach Poisson's.
    widths = np.sqrt(1 + variances + final.clip(0) * np.maximum(1, variances / (1 + centre)))
    rise = (final - earlier) / _LAST_SHARE
    moves, grows = np.abs(rise) > _FARTHEST * widths, rise > _WIDEST * (final + _LOW_COUNT)
    return bool((moves | grows).any())
