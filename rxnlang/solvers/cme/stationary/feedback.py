"""Proves, where it is easy, that the rate equations cannot have two fixed points.

If every species damps itself and every loop of influence is negative, minus the Jacobian is a
P-matrix, and the equations are one-to-one (Gale and Nikaido, Math. Ann. 159:81, 1965).
"""

import math
from itertools import permutations

import numpy as np

from rxnlang.expr.derivatives import differentiate
from rxnlang.expr.distributions import with_mean_draws
from rxnlang.expr.intervals import enclose
from rxnlang.expr.nodes import ZERO, Expr, number, total
from rxnlang.expr.operations import evaluate
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.discontinuities import switches_in

_MOST_SPECIES = 6
_COUNTS = number(1e-9), number(1e12)


def has_one_fixed_point_at_most(chain: MarkovChain) -> bool:
    species = list(chain.network.species_index)
    if len(species) > _MOST_SPECIES or switches_in(chain.propensities) or chain.varying:
        return False
    reactions = list(zip(chain.propensities, chain.steps, strict=True))
    signs = np.empty((len(species), len(species)))
    for row, key in enumerate(species):
        drift = total(rate * with_mean_draws(steps.get(key, ZERO)) for rate, steps in reactions)
        signs[row] = [_sign(chain, differentiate(drift, other)) for other in species]
    loops = (
        signs[loop, (*loop[1:], loop[0])]
        for length in range(2, len(species) + 1)
        for loop in permutations(range(len(species)), length)
    )
    damped = (signs.diagonal() < 0).all()
    return bool(damped) and all((links == 0).any() or links.prod() < 0 for links in loops)


def _sign(chain: MarkovChain, slope: Expr) -> float:
    """The sign at all counts, or NaN if there is no one sign."""
    ranges = dict.fromkeys(chain.network.species_index, _COUNTS)
    low, high = (evaluate(bound, chain.values) for bound in enclose(slope, ranges))
    return 0.0 if low == high == 0 else 1.0 if low > 0 else -1.0 if high < 0 else math.nan
