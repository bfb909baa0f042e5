"""The generated kernel that a simulation would use."""

import numpy as np

from rxnlang.solvers.ssa import engines
from rxnlang.solvers.ssa.request import make_request


def lane_kernel(model, runs=2, **options):
    request = make_request(model._network, np.array([1.0]), runs, **options)
    return engines.lane_kernel(request)
