"""Solves for variables that may cancel to zero, where a relative tolerance would chase rounding."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rxnlang.expr.nodes import ZERO, name
from rxnlang.network.network import Network, per_structure
from rxnlang.network.statements import Definition, Quantity
from rxnlang.solvers.ode import integrate, settle
from rxnlang.support.arrays import Floats

_LEAST_SIZE = 1e-6


def solve_with_margins(
    network: Network, margins: Mapping[str, float], times: Floats | None, rtol: float
) -> dict[str, Any]:
    """A variable's error is judged against its size plus its margin, if it has one."""
    keys = [item.name for item in network.variables]
    if times is not None:
        atol = max(rtol, 1e-10) * np.array([margins.get(key, _LEAST_SIZE) for key in keys])
        return integrate(network, times, rtol=rtol, atol=atol)
    # The test for rest is relative too, so here the margin is added to the variable itself.
    raised = tuple(key for key in keys if key in margins)
    starts = network.values()
    values = {f"margin of {key}": margins[key] for key in raised}
    values |= {f"{key} + margin": starts[key] + margins[key] for key in raised}
    return settle(_raised(network, raised), values=starts | values, atol=rtol * _LEAST_SIZE)


@per_structure
def _raised(network: Network, keys: tuple[str, ...]) -> Network:
    """Each of these variables becomes an observable of its sum with a margin."""
    renamed = {key: f"{key} + margin" for key in keys}
    return replace(
        network,
        parameters=network.parameters + tuple(Quantity(f"margin of {key}", ZERO) for key in keys),
        variables=tuple(replace(v, name=renamed.get(v.name, v.name)) for v in network.variables),
        definitions=tuple(
            Definition(key, name(new) - name(f"margin of {key}"), observed=True)
            for key, new in renamed.items()
        ),
    )
