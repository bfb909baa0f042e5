"""Solvers that never draw or fire still refuse impossible draws and rates."""

import pytest

import rxnlang
from rxnlang import ModelError, SimulationError


@pytest.mark.parametrize("solver", ["lna", "moments"])
@pytest.mark.parametrize(
    "text",
    [
        "x -> x+1 @ 10*sin(t)",
        "param k = 1; x -> x+1 @ k; at 1: k = -1; at 2: k = 1",
        "param k = -1; x -> x+1 @ 5; x -> x-1 @ k*x",
    ],
)
def test_a_propensity_that_is_negative_between_outputs_is_an_error(solver, text):
    with pytest.raises(SimulationError, match=r"the propensity of reaction \d is -\d"):
        getattr(rxnlang.parse(text), solver)([7])


@pytest.mark.parametrize("solver", ["ode", "lna", "moments"])
@pytest.mark.parametrize(
    ("text", "culprit"),
    [
        ("param q = 1.5; species x = 10; at 1: x = binomial(x, q)", "p = 1.5"),
        ("species x ~ poisson(-1)", "mean = -1"),
        ("x -> x + negative_binomial(3, -20) @ 1", "size = -20"),
    ],
)
def test_an_impossible_draw_is_not_replaced_by_its_mean(solver, text, culprit):
    with pytest.raises(ModelError, match=f"cannot be drawn with {culprit}"):
        getattr(rxnlang.parse(text), solver)([2])
