"""The master equation by each of its two representations, whichever `cme` would choose."""

import numpy as np
import xarray as xr

from rxnlang.solvers.cme import cme_on_states
from rxnlang.solvers.cme.generating.solve import by_generating_function
from rxnlang.solvers.cme.limits import Limits


def on_states(model, times=None, **options):
    return cme_on_states(model._network, times, **options)


def transformed(model, times=None, tol=1e-6, start=None):
    """It may not fall back to states, so that no test compares those with themselves."""
    grid = None if times is None else np.array(times, float)
    result = by_generating_function(model._network, grid, tol, start, Limits(), None, always=True)
    result._costs = result._costs._replace(states_fit=False)
    return result


def assert_agree(result, exact, *names):
    """In their joint marginal, to within their errors, and in their moments."""
    ours, theirs = xr.align(*(x.marginal(*names) for x in (result, exact)), join="outer")
    assert ours.min() >= 0
    distance = abs(ours.fillna(0) - theirs.fillna(0)).sum(names)
    assert (distance <= result.error + exact.error).all(), distance.values
    np.testing.assert_allclose(result.mean(names[0]), exact.mean(names[0]), 1e-6, 1e-7)
    pair = names[0], names[-1]
    np.testing.assert_allclose(result.cov(*pair), exact.cov(*pair), 1e-5, 1e-6)
