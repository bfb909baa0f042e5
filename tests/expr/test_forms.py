import pytest

import rxnlang
from rxnlang.expr.forms import form_of, given, mover
from rxnlang.expr.operations import evaluate


def test_rates_that_differ_in_names_and_constants_share_a_form_that_gives_their_values():
    network = rxnlang.parse(
        "param k = 3, K = 7; species x, y\n"
        "x -> x+1 @ k*hill(y, K, 2.5)*sin(t) + x; y -> y+1 @ 2*K*hill(x, 4, 2.5)*sin(t) + y"
    )._network
    values = {"k": 3.0, "K": 7.0, "x": 5.0, "y": 9.0, "t": 0.3}
    rates = [network.inline(reaction.rate) for reaction in network.reactions]
    first, second = (form_of(rate, network.species_index) for rate in rates)
    assert first.shape is second.shape
    for rate, form in zip(rates, (first, second), strict=True):
        inputs = {mover(i): values[key] for i, key in enumerate(form.movers)}
        inputs |= {given(j): evaluate(part, values) for j, part in enumerate(form.constants)}
        assert evaluate(form.shape, {**inputs, "t": 0.3}) == pytest.approx(evaluate(rate, values))
