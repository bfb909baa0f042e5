"""The generated kernel that a simulation would use."""

import numpy as np

from rxnlang.solvers.simulation import engines
from rxnlang.solvers.simulation.request import make_request


def lane_kernel(model, **options):
    request = make_request(model._network, np.array([1.0]), 1, **options)
    return engines.lane_kernel(request.network, request.variant)
