"""Sees that a window is chasing counts that grow without bound, and so would never stop."""

import numpy as np

from rxnlang.expr.distributions import with_mean_draws
from rxnlang.expr.nodes import ZERO, total
from rxnlang.expr.operations import evaluate
from rxnlang.solvers.cme.space.bounds import UNBOUNDED
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.cme.space.states import StateSpace
from rxnlang.support.arrays import Floats, States
from rxnlang.support.errors import DivergenceError, RxnError

_LEAST_STATES, _LEAST_COUNT = 20_000, 100
_SCALES = 4.0 ** np.arange(16)


def runaway(space: StateSpace, pressures: Floats) -> str | None:
    """A species that presses on the edge, and meets no restoring drift however large it gets."""
    chain = space.chain
    if space.size < _LEAST_STATES or pressures.sum() < 1e-3:
        return None
    heaviest = np.argsort(pressures)[-2000:]
    counts = space.states[space.sources[space.exits[heaviest]], : chain.bounds.high.size]
    weights = pressures[heaviest] / pressures[heaviest].sum()
    far = np.flatnonzero((weights @ counts > _LEAST_COUNT) & (chain.bounds.high == UNBOUNDED))
    keys = [chain.columns[column] for column in far]
    for group in [[key] for key in keys] + [keys] * (len(keys) > 1):
        if all(_goes_on(chain, counts, weights, group, scale) for scale in _SCALES) and (
            _is_alone(chain, group) or diverges(chain, weights @ counts, None)
        ):
            return group[0]
    return None


def diverges(chain: MarkovChain, counts: Floats, duration: float | None) -> bool:
    """Whether the rate equations grow without bound from here: in a duration, or at all."""
    from rxnlang.solvers.ode import ode

    try:
        ode(chain.held_at(counts), None if duration is None else [duration])
    except RxnError as error:
        return isinstance(error, DivergenceError)
    return False


def _goes_on(
    chain: MarkovChain, counts: States, weights: Floats, keys: list[str], scale: float
) -> bool:
    """Whether these species' sum, with their counts scaled up, still moves and does not fall."""
    given = chain.given(chain.as_rows(counts))
    given |= {key: given[key] * scale for key in keys}
    drift = activity = 0.0
    for rate, steps in zip(chain.propensities, chain.steps, strict=True):
        step = total(with_mean_draws(steps.get(key, ZERO)) for key in keys)
        rates = np.minimum(evaluate(rate, given), 1e200) * weights
        if not (rates >= 0).all():
            return False
        terms = rates * evaluate(step, given)
        drift, activity = drift + terms.sum(), activity + np.abs(terms).sum()
    return activity > 0 and drift >= -1e-13 * activity


def _is_alone(chain: MarkovChain, keys: list[str]) -> bool:
    """Whether nothing else changes, so that no resource can run out."""
    return all(steps.keys() <= set(keys) for steps in chain.steps)
