"""The printed equations are the solved ones, on random networks."""

import numpy as np
import pytest
import sympy
from scipy.integrate import solve_ivp

import rxnlang

SPECIES = ("A", "B", "C")
TIMES = [0.05, 0.6]
# In these, {x}, {y} and {z} are the species in some order, and {k} is a rate constant.
REACTIONS = (
    "{x} + {y} <-> {z} @ mass_action({k}/9), {k}*{z}",
    "2 {x} -> {y} @ mass_action({k}/9)",
    "2 {x} + {y} -> 3 {x} @ mass_action({k}, size=V)",
    "3 {x} -> {x} + {z} @ {k}*{x}*({x} - 1)*({x} - 2)/99",
    "{x} -> {x} + geometric(b) @ {k}*hillr({y}, K, n)",
    "{x}, {y} -> {x} + poisson(b)^2, {y} + 1 @ {k}*hill({z}, K, 2)",
    "{x} -> {x} + negative_binomial({y}/4, 2) @ {k}",
    "{x} -> {x} - binomial({x}, 0.3) @ {k}*(1 + sin(3*t))",
    "{x} -> {x} + min(poisson({y}/3), 3) @ {k}",
    "{x} -> {y} @ {k}*K*mm({x}, K)",
    "{x} + {y} -> 2 {y} @ {k}*{x}*{y}/(A + B + C)",
    "{x} -> {x} + {z} @ {k}*sqrt({x})*exp(-{y}/K)",
)


def random_model(seed):
    random = np.random.default_rng(seed)
    lines = ["param b = 1.5, K = 6, n = 2.5, V = 2*K"]
    lines += [
        f"species {key} = {random.integers(5, 15)}; 0 <-> {key} @ 9, {key}" for key in SPECIES
    ]
    for j, form in enumerate([REACTIONS[seed], *random.choice(REACTIONS, 4)]):
        x, y, z = random.permutation(SPECIES)
        lines += [
            f"param k{j} = {random.uniform(0.2, 2):.3}",
            form.format(x=x, y=y, z=z, k=f"k{j}"),
        ]
    return rxnlang.parse("\n".join(lines))


def as_function(formulas, names, view):
    arguments = [sympy.Symbol("t"), list(map(sympy.Symbol, names))]
    return sympy.lambdify(arguments, [item.xreplace(view.values) for item in formulas], "math")


@pytest.mark.parametrize("seed", range(len(REACTIONS)))
def test_rate_equations_jacobian_and_linear_noise(seed):
    model = random_model(seed)
    view, start = model.symbolic, np.array(list(model.species.values()), float)
    rates = as_function(view.lna.values(), view.lna, view)
    tolerances = {"rtol": 1e-10, "atol": 1e-10, "t_eval": TIMES}
    solved = solve_ivp(rates, (0, TIMES[-1]), [*start, *np.zeros(6)], "DOP853", **tolerances).y
    assert all(view.odes[key] == view.lna[key] for key in SPECIES)
    np.testing.assert_allclose(model.ode(TIMES).to_array(), solved[:3], rtol=2e-6)
    covariance = model.lna(TIMES).to_xarray()["covariance"].values[:, *np.triu_indices(3)]
    np.testing.assert_allclose(covariance.T, solved[3:], rtol=1e-5, atol=1e-5)

    # The covariances above hold the solver's Jacobian to the printed one, and this to the truth.
    odes = as_function(view.odes.values(), SPECIES, view)
    steps = 1e-5 * np.eye(3)
    differences = [np.subtract(odes(0.3, start + h), odes(0.3, start - h)) / 2e-5 for h in steps]
    jacobian = as_function(view.jacobian.T, SPECIES, view)(0.3, start)
    np.testing.assert_allclose(jacobian, np.ravel(differences), rtol=1e-6, atol=1e-6)
