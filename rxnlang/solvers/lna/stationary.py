"""Linear noise about a stable steady state, and the spread that a model starts with."""

from itertools import product
from typing import NamedTuple, cast

import numpy as np

from rxnlang.equations.draw_moments import covariance, expectation, start_outcomes
from rxnlang.expr.distributions import draws_in
from rxnlang.expr.operations import evaluate
from rxnlang.network.counts import bad_propensity
from rxnlang.network.kinetics import flux
from rxnlang.network.network import Network
from rxnlang.numerics.lyapunov import Lyapunov
from rxnlang.solvers.lna.equations import NoiseEquations, noise_equations_of
from rxnlang.solvers.ode.failures import describe_state
from rxnlang.solvers.ode.integration import named_columns
from rxnlang.solvers.ode.steady.relax import RestlessError, come_to_rest
from rxnlang.solvers.ode.system import System
from rxnlang.support.arrays import Floats


class Gaussian(NamedTuple):
    """The values of all quantities, with each species at its mean, and the species' covariance."""

    values: dict[str, float]
    covariance: Floats


class Stationary(NamedTuple):
    """The species and observables deviate from `means` by `readout @ z`.

    dz = `jacobian` z dt + noise of covariance `diffusion` dt, so z has the covariance `spread`.
    `lasting` is the further covariance that comes of random conserved totals, and never decays.
    """

    means: dict[str, float]
    readout: Floats
    jacobian: Floats
    diffusion: Floats
    spread: Floats
    lasting: Floats

    def covariance(self) -> Floats:
        total = self.readout @ self.spread @ self.readout.T + self.lasting
        return (total + total.T) / 2


def written_start(network: Network) -> Gaussian:
    values, index = dict(network.values()), network.species_index
    spread = np.zeros((len(index), len(index)))
    random = {key: value for key, value in start_outcomes(network).items() if draws_in(value)}
    for key, value in random.items():
        values[key] = float(evaluate(expectation(value, network.quantities[key].span), values))
    for first, second in product(random, repeat=2):
        shared = covariance(random[first], random[second], network.quantities[first].span)
        spread[index[first], index[second]] = evaluate(shared, values)
    return Gaussian(values, spread)


def stationary_noise(network: Network, start: Gaussian) -> Stationary:
    equations = noise_equations_of(network)
    system, state, linear, leading = come_to_rest(equations, start.values)
    # Other equations mean that the state is held against a threshold.
    if leading.real == 0 or system.equations is not equations:
        raise RestlessError(
            f"at the steady state {describe_state(system, state)}, "
            "noise has no linear restoring force",
            "Give lna() the times to solve for, or use cme() or simulate().",
        )
    moment = state[None], np.zeros(1), np.empty((1, 0))
    require_positive_rates(system, *moment)
    sums, rows, columns, _ = equations.diffusion
    diffusion = np.zeros((len(state),) * 2)
    diffusion[rows, columns] = system.evaluator(sums)(state, 0.0)
    diffusion = diffusion.take(linear.free, 0).take(linear.free, 1)
    spread = Lyapunov(linear.jacobian).solve(-diffusion) if linear.free.size else diffusion
    readout = np.eye(len(state))
    if network.observables:
        readout = np.vstack([readout, observed_slopes(system, *moment)[0]])
    lasting = np.zeros((len(readout),) * 2)
    if start.covariance.any():
        remains = readout - readout @ linear.link @ np.linalg.solve(linear.jacobian, linear.slopes)
        lasting = remains @ start.covariance @ remains.T
    means = {key: float(column[0]) for key, column in named_columns(system, *moment).items()}
    return Stationary(means, readout @ linear.link, linear.jacobian, diffusion, spread, lasting)


def observed_slopes(system: System, states: Floats, times: Floats, parameters: Floats) -> Floats:
    """The gradient of each observable at each time."""
    equations = cast(NoiseEquations, system.equations)
    block, rows, columns = equations.observed_slopes
    slopes = np.zeros((len(times), len(equations.network.observables), equations.size))
    slopes[:, rows, columns] = system.run(block, np.column_stack([states, times]), parameters)
    return slopes


def require_positive_rates(
    system: System, states: Floats, times: Floats, parameters: Floats
) -> None:
    """The ODE takes a negative rate as a flow the other way, but as noise it means nothing."""
    equations = cast(NoiseEquations, system.equations)
    signs = system.run(equations.signs, np.column_stack([states, times]), parameters)
    if not signs.min(initial=0.0) < 0:
        return
    slack = 1e-6 * np.abs(signs).max(0) + 1e-9
    for row, column in np.argwhere(signs < -slack):
        network = equations.network
        reaction = network.reactions[list(equations.signed.values())[column]]
        values = system.values_at(states[row], times[row])
        values.update(zip(equations.assigned, parameters[row], strict=True))
        rate = evaluate(equations.prepared(flux(network, reaction)), values)
        if rate < 0:
            amounts = {key: values[key] for key in equations.names}
            time = times[row] if len(times) > 1 else None
            raise bad_propensity(network, reaction, rate, amounts, time)
