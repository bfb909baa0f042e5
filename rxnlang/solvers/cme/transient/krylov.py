"""Long leaps by shift-invert Krylov, whose cost does not grow with the rates.

Moret and Novati, BIT 44:595 (2004); van den Eshof and Hochbruck, SIAM J. Sci. Comput. 27:1438
(2006). One factorisation and one basis serve every output. The error is an estimate.
"""

import math
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from rxnlang.solvers.cme.limits import TooLarge
from rxnlang.solvers.cme.space.expansion import widened
from rxnlang.solvers.cme.space.states import ESCAPED, TALLIES, WALLED, StateSpace
from rxnlang.solvers.cme.transient.explosion import Outlook
from rxnlang.solvers.cme.transient.projection import Window
from rxnlang.solvers.cme.transient.resolvent import Resolvent
from rxnlang.solvers.ode import ode
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import RxnError

# The implicit steps in one leap. Taken as they are, they also show how wide the window must be.
_STEPS = 16
_USUAL_BASIS, _LARGEST_BASIS = 40, 90
_CHECK_EVERY = 4
_BEST_ACCURACY = 1e-11
_SLOWEST_SHARE = 1e-5
# A leap of this much work first looks whether it would go too far.
_DEAR_WORK = 2e7
# A basis seldom follows a peak for this many of its widths. And if it grows by this many factors
# of e, the implicit steps that size the window give it a far too heavy tail.
_FARTHEST, _WIDEST = 12.0, 1.5


class Leap(NamedTuple):
    space: StateSpace
    vectors: Floats
    error: float


def is_worth_leaping(window: Window, duration: float) -> bool:
    size = window.space.size
    window.space.chain.limits.spend(100 * size)
    return _leap_work(Resolvent(window.space), size) < _stepping_work(window, duration)


def _stepping_work(window: Window, duration: float) -> float:
    return 1.5 * window.stepper.pace * duration * window.stepper.step_work


def _leap_work(resolvent: Resolvent, size: int) -> float:
    solves = (2 * _STEPS + _USUAL_BASIS) * resolvent.solve_work
    return 8e6 + 2 * resolvent.work + solves + size * (500 + _USUAL_BASIS**2 / 2)


def leap(window: Window, durations: Floats, allowed: float, outlook: Outlook) -> Leap | None:
    """The vector after each duration; None if the window grows too wide, or it stalls."""
    space, vector = window.space, np.append(window.probabilities, np.zeros(TALLIES))
    limits, span = space.chain.limits, float(durations[-1])
    is_too_far = cache(partial(_is_too_far, window, span))
    while True:
        resolvent = Resolvent(space)
        needed = space.bytes + resolvent.bytes + 8 * space.size * (_LARGEST_BASIS + len(durations))
        # Stepping would get dearer too as the window grew.
        rival = 2 * _stepping_work(window, span) * (space.size / window.space.size) ** 0.8
        limits.spend(100 * space.size)
        work = _leap_work(resolvent, space.size)
        if needed > limits.free or work > rival:
            return None
        if work > _DEAR_WORK and space.size > 2 * window.space.size and is_too_far():
            return None
        limits.spend(resolvent.work + _STEPS * resolvent.solve_work)
        resolvent.factor(_STEPS / span, space.rates)
        probe, flows = vector, np.zeros(space.exits.size)
        for _ in range(_STEPS):
            probe, more = resolvent.step(probe)
            flows += more
            if probe[space.size + ESCAPED] > 0.01:
                break
        if probe[space.size + ESCAPED] <= allowed / 4:
            break
        try:
            space = widened(space, flows, allowed / 20)
        except TooLarge:
            return None
        outlook.review(space)
        start = space.vector(window.space.states, window.probabilities)
        vector = np.append(start, np.zeros(TALLIES))
    found = _project(space, resolvent, vector, durations * (_STEPS / span), allowed / 2)
    if found:
        found.vectors[:, space.size :] += window.tallies
    return found


def _is_too_far(window: Window, duration: float) -> bool:
    """Whether the rate equations move or multiply the counts too much, at their final pace."""
    chain, (counts, chances) = window.space.chain, window.support()
    if chain.bounds.are_given:
        return False
    centre = np.average(counts, axis=0, weights=chances)
    spread = np.average((counts - centre) ** 2, axis=0, weights=chances)
    try:
        path = ode(chain.held_at(centre), duration * np.array([0.99, 1.0]))
    except RxnError:
        return False
    means = np.array([path[key].values for key in chain.network.species_index]).T
    widths = np.sqrt(1 + spread + means[-1] * np.maximum(1, spread / (1 + centre)))
    rise = 100 * (means[-1] - means[0])
    moves, grows = np.abs(rise) > _FARTHEST * widths, rise > _WIDEST * (means[-1] + 10)
    return bool((moves | grows).any())


def _project(
    space: StateSpace, resolvent: Resolvent, vector: Floats, steps: Floats, allowed: float
) -> Leap | None:
    """Arnoldi's process, until the results at these numbers of steps stop changing."""
    allowed, length = max(allowed, _BEST_ACCURACY), float(np.linalg.norm(vector))
    basis = np.empty((_LARGEST_BASIS + 1, vector.size))
    hessenberg = np.zeros((_LARGEST_BASIS + 1, _LARGEST_BASIS))
    basis[0], sizes = vector / length, [float(np.abs(vector).sum())]
    probes = steps[np.unique([0, len(steps) // 8, len(steps) - 1])]
    earlier = np.zeros((len(probes), 0))
    for count in range(1, _LARGEST_BASIS + 1):
        space.chain.limits.spend(2e5 + resolvent.solve_work + count * space.size)
        new, _ = resolvent.step(basis[count - 1])
        rest = _orthogonalise(new, basis[:count], hessenberg[:count, count - 1])
        complete = rest < 1e-14
        if complete or (count % _CHECK_EVERY == 0 and count > _STEPS):
            weights = _weights(hessenberg[:count, :count], probes)
            change = weights - np.pad(earlier, ((0, 0), (0, count - earlier.shape[1])))
            error = 0.0 if complete else float(np.linalg.norm(change * sizes, axis=1).max())
            if error <= allowed:
                vectors = _weights(hessenberg[:count, :count], steps) * length
                return _checked(space, vectors @ basis[:count], vector, error, allowed)
            if complete:
                return None
            earlier = weights
        hessenberg[count, count - 1] = rest
        np.divide(new, rest, out=basis[count])
        sizes.append(length * float(np.abs(basis[count]).sum()))
    return None


def _orthogonalise(new: Floats, basis: Floats, overlaps: Floats) -> float:
    """Take the basis out of `new`, again if little was left, and give the length of the rest."""
    length = float(np.linalg.norm(new))
    for _ in range(2):
        more = basis @ new
        overlaps += more
        new -= more @ basis
        before, length = length, float(np.linalg.norm(new))
        if length > 0.01 * before:
            break
    return length


def _weights(hessenberg: Floats, steps: Floats) -> Floats:
    """The first column of exp(s (1 - 1/H)) for each s in `steps`."""
    from scipy.linalg import expm

    identity = np.eye(len(hessenberg))
    # Capping the fastest rates keeps the exponential's digits; the series undoes it for the rest.
    capped = np.linalg.inv(hessenberg + _SLOWEST_SHARE * identity)
    small = _SLOWEST_SHARE * capped
    generator = identity - capped @ (identity + small @ (identity + small))
    weights, current = np.empty((len(steps), len(identity))), identity[0]
    last_gap, exponential = math.inf, identity
    with np.errstate(all="ignore"):
        for row, gap in enumerate(np.diff(steps, prepend=0.0)):
            if not math.isclose(gap, last_gap, rel_tol=1e-12):
                last_gap, exponential = gap, expm(gap * generator)
            current = weights[row] = exponential @ current
    return np.nan_to_num(weights, nan=1e100, posinf=1e100, neginf=1e100).clip(-1e100, 1e100)


def _checked(
    space: StateSpace, vectors: Floats, start: Floats, error: float, allowed: float
) -> Leap | None:
    """Negative entries and lost mass show an error too, and at every output."""
    totals = vectors.sum(axis=1)
    np.maximum(vectors, 0.0, out=vectors)
    negative = vectors.sum(axis=1) - totals
    if space.chain.bounds.reflect:
        totals -= vectors[:, space.size + WALLED]
    error = max(error, float((np.abs(totals - start.sum()) + 2 * negative).max()), _BEST_ACCURACY)
    escaped = vectors[-1, space.size + ESCAPED]
    return Leap(space, vectors, error) if max(error, escaped) <= 1.5 * allowed else None
