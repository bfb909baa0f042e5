"""The equations of small networks, as printed and as solved, against sums over their reactions."""

import numpy as np
import pytest
import sympy
from scipy.integrate import solve_ivp

import rxnlang
from tests.random_networks.choices import seeds
from tests.random_networks.small_networks import END, SmallNetwork

_NUDGE = 1e-6


def terms(network, state):
    """The drift and diffusion of the rate equations."""
    names = list(network.starts)
    drift, diffusion = np.zeros(len(names)), np.zeros((len(names), len(names)))
    for item in network.reactions:
        flux = (item.flux or item.rate)(state) * factor(item, state["t"])
        steps = np.array([[change.get(x, 0) for x in names] for change, _ in item.steps])
        weighted = flux * steps.T * [p for _, p in item.steps]
        drift, diffusion = drift + weighted.sum(1), diffusion + weighted @ steps
    return drift, diffusion


def factor(reaction, time):
    return reaction.signal.value(time) if reaction.signal else 1


def jacobian(network, state):
    up, down = (
        [terms(network, state | {x: state[x] + h})[0] for x in network.starts]
        for h in (_NUDGE, -_NUDGE)
    )
    return np.subtract(up, down).T / (2 * _NUDGE)


@seeds(12)
def test_symbolic_equations(seed):
    print(network := SmallNetwork(seed))
    formulas = rxnlang.parse(str(network)).symbolic
    state = {x: network.random.uniform(0.2, 5) for x in network.starts}
    state |= {"k": network.k, "T": 0.5, "t": network.random.uniform(0, END)}

    def evaluated(matrix):
        given = {sympy.Symbol(key): value for key, value in state.items()}
        return np.array(sympy.Matrix(matrix).subs(given).evalf(), float)

    drift, diffusion = terms(network, state)
    rates = [float(item.rate(state) * factor(item, state["t"])) for item in network.reactions]
    assert evaluated(formulas.propensities).ravel() == pytest.approx(rates)
    assert evaluated([formulas.odes[x] for x in network.starts]).ravel() == pytest.approx(drift)
    assert evaluated(formulas.diffusion) == pytest.approx(diffusion)
    assert evaluated(formulas.jacobian) == pytest.approx(jacobian(network, state), abs=1e-6)


@seeds(3)
def test_linear_noise_of_smooth_rates(seed):
    sketches = (SmallNetwork(1000 * seed + n, changing=False) for n in range(1000))
    print(network := next(item for item in sketches if _is_smooth_and_nonlinear(str(item))))
    names, size = list(network.starts), len(network.starts)
    means = [2 if n == "poisson" else n for n in network.starts.values()]
    covariance = np.diag([2.0 * (n == "poisson") for n in network.starts.values()])

    def derivatives(time, y):
        amounts = np.maximum(y[:size], _NUDGE)
        state = dict(zip(names, amounts, strict=True)) | {"k": network.k, "t": time}
        drift, diffusion = terms(network, state)
        spreading = jacobian(network, state) @ y[size:].reshape(size, size)
        return np.append(drift, spreading + spreading.T + diffusion)

    last = solve_ivp(derivatives, (0, END), np.append(means, covariance), rtol=1e-7, atol=1e-9).y[
        :, -1
    ]
    noise = rxnlang.parse(str(network)).lna([END])
    found = [noise.mean(x) for x in names] + [noise.cov(x, y) for x in names for y in names]
    assert np.ravel(found) == pytest.approx(last, rel=1e-4, abs=2e-5)


def _is_smooth_and_nonlinear(text):
    jumps, curves = (">= ", "==", "if(", "max("), ("hill", "mm(", "mass_action")
    return any(word in text for word in curves) and not any(word in text for word in jumps)
