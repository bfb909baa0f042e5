import numpy as np
import pytest

import rxnlang
from rxnlang.expr.operations import evaluate
from rxnlang.language import parse
from rxnlang.network.kinetics import flux, propensity, rate_table
from rxnlang.network.stoichiometry import net_changes

MIXED = """
param k = 2, q = 3
species A = 7, B = 5, C = 3
A + B -> C @ mass_action(k)
2 A -> 3 A + B @ mass_action(k)
B + A -> A + B @ mass_action(q)
0 -> C @ mass_action(q)
4 B -> 0.5 C @ mass_action(k)
A, C -> A - 1, C + 2 @ k*A*(A - 1)
3 C -> B @ mass_action(k, size=q)
A + B -> C @ mass_action(k*C)
C -> A @ k*mm(C, q)
3 A + 2 B -> A @ mass_action(q)
"""


def test_net_changes_are_each_reactions_own():
    network = parse(MIXED)
    changes, names = net_changes(network), list(network.species_index)
    for position, reaction in enumerate(network.reactions):
        row = changes.take(np.array([position]))
        found = [(names[i], step) for i, step in zip(row.species, row.value, strict=True)]
        assert found == list(reaction.net_counts().items())


@pytest.mark.parametrize(("discrete", "rate"), [(True, propensity), (False, flux)])
def test_the_rate_table_gives_each_rate(discrete, rate):
    network = parse(MIXED)
    table, values, counts = rate_table(network, discrete), network.values(), np.array([7, 5, 3])
    for position, reaction in enumerate(network.reactions):
        own = slice(*table.first[position : position + 2])
        found = evaluate(table.coefficients[table.coefficient[position]], values)
        found *= np.prod(counts[table.species[own]] - table.offset[own])
        assert found == pytest.approx(evaluate(rate(network, reaction), values))


def test_runs_are_alike_whichever_reactions_are_planned_from_arrays():
    model = rxnlang.parse(
        "species A = 30, B, C; a: 2 A -> B @ mass_action(0.1); b: B -> A + C @ B; c: C -> 0 @ C"
    )
    plain = model.simulate(3, 5, seed=1)
    counted = model.simulate(3, 5, record=["A", "B", "C", "b"], seed=1)
    assert plain.B.max() > 0
    assert plain.equals(counted.drop_vars("b"))
