import pickle

import numpy as np
import pytest

import rxnlang


def test_values_in_file_order():
    model = rxnlang.parse("param k = 2, d = k/4, open; species b = 3, a = 2*k; a -> b @ d*a*open")
    assert list(model.parameters.items()) == [("k", 2), ("d", 0.5), ("open", None)]
    assert list(model.species.items()) == [("b", 3), ("a", 4)]


def test_set_gives_a_new_model_whose_formulas_follow():
    model = rxnlang.parse("param lambda = 2, d = lambda/4; species a = 2*lambda; a -> 0 @ d*a")
    changed = model.set({"lambda": 8})
    assert (changed.parameters["d"], changed.species["a"]) == (2, 16)
    assert model.parameters["d"] == 0.5
    assert model.set(d=7).set({"lambda": 8}).parameters["d"] == 7
    assert rxnlang.parse(str(changed)) == changed != model


def test_set_and_sweep_take_numbers_out_of_results():
    model = rxnlang.parse("param k = 2; species x = 3; x -> 0 @ k*x")
    result = model.ode([0, 1])["x"]
    for value in (result[0], result[:1], result.values[0], np.array(3), np.float32(3), np.int8(3)):
        assert model.set(k=value, x=value) == model.set(k=3)
    swept = model.sweep(k=[result[0], result[0] / 3]).ode([1])
    np.testing.assert_allclose(swept["x"][:, 0], 3 * np.exp([-3, -1]), rtol=1e-6)
    with pytest.raises(TypeError, match="must be a number"):
        model.set(k=result)


def test_a_random_value_is_shown_as_its_true_mean():
    model = rxnlang.parse("param k ~ poisson(2), j = k^2; species x ~ round(beta(1, 2)), y = 1/k")
    assert model.parameters == {"k": 2, "j": 6}
    assert model.species == pytest.approx({"x": 0.25, "y": np.nan}, nan_ok=True)


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({"kapa": 1}, rxnlang.ModelError, "Did you mean 'kappa'"),
        ({"kappa": "1"}, TypeError, "must be a number"),
        ({"kappa": float("nan")}, ValueError, "NaN"),
        ({"m": -1}, ValueError, "0 or more"),
    ],
)
def test_set_refuses_bad_values(values, error, message):
    with pytest.raises(error, match=message):
        rxnlang.example("gene_expression").set(values)


def test_a_model_is_immutable_and_picklable_even_after_use():
    model = rxnlang.example("sir")
    runs = model.simulate(50, seed=1)
    with pytest.raises(AttributeError, match=r"set\(beta="):
        model.beta = 1
    copy = pickle.loads(pickle.dumps(model))
    assert copy == model
    assert hash(copy) == hash(model)
    assert copy.simulate(50, seed=1).identical(runs)


def test_reactions_give_label_change_and_propensity():
    model = rxnlang.parse("pair: 2 P -> D @ mass_action(k); P -> P + 3 @ 1")
    pair, burst = model.reactions
    k, p = (model.symbolic.symbols[key] for key in "kP")
    assert (pair.label, pair.change) == ("pair", {"P": -2, "D": 1})
    assert pair.propensity == k * p * (p - 1)
    assert (burst.label, burst.change, burst.propensity) == (None, {"P": 3}, 1)


def test_an_unknown_example_lists_the_nearest():
    with pytest.raises(rxnlang.ModelError, match="Did you mean 'toggle'"):
        rxnlang.example("togle")
