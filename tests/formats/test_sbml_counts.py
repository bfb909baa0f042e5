"""Which SBML models have a stochastic meaning, and what it is."""

import math

import pytest

import rxnlang
from tests.support.reference import REFERENCE, needs_reference
from tests.support.sbml_files import SbmlFile, roadrunner_amounts, tag


def reversible(folder, left, right, law):
    sbml = SbmlFile(folder).species(A=4, B=0, E=1).parameters(kf=1, kr=3, f=0.25)
    sbml.function("net", "lambda(a, b, a - b)")
    return sbml.reaction(left, right, law, reversible=True).load()


@pytest.mark.parametrize(
    ("left", "right", "law", "written"),
    [
        ("A", "B", "kf*A - kr*B", "A <-> B @ kf*A, kr*B"),
        ("A", "B", "-kr*B + kf*A", "A <-> B @ kf*A, kr*B"),
        ("A", "B", "kf*A + -1*kr*B", "A <-> B @ kf*A, kr*B"),
        ("A", "B", "E*(A - B/kr)/(1 + A)", "A <-> B @ E*A/(1 + A), E*(B/kr)/(1 + A)"),
        ("A", "B", "net(kf*A, kr*B)", "A <-> B @ kf*A, kr*B"),
        ("A A", "B", "kf*A*(A - 1)/2 - kr*B", "2 A <-> B @ kf*A*(A - 1)/2, kr*B"),
        ("", "A", "kf - kr*A", "0 <-> A @ kf, kr*A"),
        ("A", "B", "kf*(1 - f)*A", "A -> B @ kf*(1 - f)*A"),
        ("A A", "", "kf*(A - 1)*A", "2 A -> 0 @ kf*(A - 1)*A"),
    ],
)
def test_a_clear_difference_is_split(tmp_path, left, right, law, written):
    text = str(reversible(tmp_path, left, right, law))
    assert f"R1: {written}\n" in text
    assert "ODE only" not in text


def test_a_species_that_a_rule_sets_counts_as_an_amount(tmp_path):
    sbml = SbmlFile(tmp_path).species(A=4).species(B=None, boundary=True).rule("B", "4 - A")
    model = sbml.reaction("A", "B", "A - 3*B", reversible=True).load()
    assert "R1: A <-> 0 @ A, 3*B\n" in str(model)


def test_a_split_law_has_the_noise_of_both_directions(tmp_path):
    result = reversible(tmp_path, "A", "B", "kf*A - kr*B").cme()
    assert result.var("B").item() == pytest.approx(4 * 0.25 * 0.75)


@pytest.mark.parametrize(
    ("left", "right", "law"),
    [
        ("A", "B", "kf*log((A + 1)/(B + 1))"),
        ("A", "B", "(A - B)*(E - B)"),
        ("A", "B", "kf*A - kr"),
        ("A", "", "kf*A*(1 - E/(1 + E))"),
        ("", "A", "kf*A*(1 - A/100)"),
    ],
)
def test_any_other_reversible_law_is_for_the_ode_alone(tmp_path, left, right, law):
    model = reversible(tmp_path, left, right, law)
    assert model.ode(1)["A"][-1] != 4
    for copy in copies(model, tmp_path):
        with pytest.raises(rxnlang.UnsupportedError, match=r"not a clear difference|concentration"):
            copy.simulate(1)
    with pytest.raises(rxnlang.UnsupportedError, match=r"not a clear difference.*R1"):
        rxnlang.load(tmp_path / "copy.xml", scale=1).simulate(1)


def copies(model, folder):
    yield model
    for file in ("copy.rxn", "copy.xml"):
        model.save(folder / file)
        yield rxnlang.load(folder / file)


def decay(folder, units, **species):
    sbml = SbmlFile(folder, units=units).species(**species).reaction("A", "", "A")
    for key, kind, scale in (("nmol", "mole", -9), ("kilo", "item", 3), ("count", "item", 0)):
        unit = tag("unit", kind=kind, exponent=1, scale=scale, multiplier=1)
        sbml.add("UnitDefinitions", tag("unitDefinition", tag("listOfUnits", unit), id=key))
    return sbml


@pytest.mark.parametrize(
    ("units", "species", "cause"),
    [
        ("mole", {"A": 10}, "'A' is in units of mole"),
        ("nmol", {"A": 10}, "'A' is in units of 1e-09 mole"),
        ("kilo", {"A": 10}, "'A' is in units of 1000 item"),
        (None, {"A": 10, "amount": False}, "'A' is a concentration"),
        (None, {"A": 0.5}, "'A' has no unit and starts at 0.5"),
    ],
)
def test_other_amounts_are_never_taken_for_counts(tmp_path, units, species, cause):
    model = decay(tmp_path, units, **species).load()
    with pytest.raises(rxnlang.UnsupportedError, match=rf"(?s){cause}.*scale="):
        model.cme(1)
    for copy in copies(model, tmp_path):
        assert copy.ode([1])["A"].item() == pytest.approx(species["A"] / math.e)
        with pytest.raises(rxnlang.UnsupportedError, match="not a count of molecules"):
            copy.set(A=10).simulate(1)


@pytest.mark.parametrize(
    ("units", "amount"), [("item", True), ("item", False), ("count", True), (None, True)]
)
def test_counts(tmp_path, units, amount):
    result = decay(tmp_path, units, A=10, amount=amount).load().cme([1])
    assert result.mean("A").item() == pytest.approx(10 / math.e, rel=1e-5)


def test_a_scale_multiplies_the_amounts_and_keeps_the_ode(tmp_path):
    sbml = SbmlFile(tmp_path, size=2, units="mole").species(A=1.5, B=0, C=0.5, amount=False)
    sbml.parameters(k=0.7, y=None).rule("y", "A + B").event("A < 1", C="A + 2")
    sbml.reaction("A A", "B", "cell*k*A^2").reaction("B", "", "cell*C*B/(1 + B)")
    plain, scaled = sbml.load().ode([2]), sbml.load(scale=1000).ode([2])
    for key, factor in {"A": 1000, "B": 1000, "C": 1000, "y": 1}.items():
        assert scaled[key].item() == pytest.approx(factor * plain[key].item(), rel=1e-6)


def test_with_a_scale_a_square_counts_pairs(tmp_path):
    sbml = SbmlFile(tmp_path, units="mole").species(A=1.5, amount=False).parameters(k=2)
    model = sbml.reaction("A A", "", "cell*k*A*A").load(scale=2)
    assert model.species == {"A": 3}
    assert model.cme([0.2]).marginal("A").sel(A=3).item() == pytest.approx(math.exp(-1.2), 1e-5)
    assert model.set(Omega=100).species == {"A": 150}


@pytest.mark.parametrize(
    ("left", "law", "propensity"),
    [
        ("A A", "k*A*A", 2 * 5 * 4),
        ("A A", "0.5*A^2*k", 5 * 4),
        ("A A", "cell*k*(A/cell)^2", 2 * 5 * 4 / 4),
        ("A A", "cell*second_order(k, A/cell)", 2 * 5 * 4 / 4),
        ("A B A A", "B*A*k*A^2/cell^3", 2 * 3 * 5 * 4 * 3 / 64),
        ("A A A A A", "k*A^5", 2 * 120),
        ("A A B", "k*A^2*B/(1 + B)", 2 * 5 * 4 * 3 / 4),
        ("A A", "cell*(k*A^2 + B*A*A)", 4 * 5 * 5 * 4),
        ("A A", "piecewise(k*A^2, time < 9, 0)", 2 * 5 * 4),
        ("X X A", "k*X^2*A", 2 * 7 * 6 * 5),
        ("A A", "k*A*(A - 1)/2", 5 * 4),
        ("A", "k*A^2", 2 * 25),
        ("A A", "k*A^2/(15 + A^2)", 2 * 25 / 40),
    ],
)
def test_in_a_file_of_counts_mass_action_counts_pairs(tmp_path, left, law, propensity):
    sbml = SbmlFile(tmp_path, size=4).species(A=5, B=3, C=0).species(X=7, boundary=True)
    sbml.parameters(k=2).function("second_order", "lambda(k, s, k*s*s)").reaction(left, "C", law)
    model = sbml.load()
    values = {"t": 0, **model.species, **model.parameters}
    for copy in copies(model, tmp_path):
        assert float(copy.reactions[0].propensity.subs(values)) == pytest.approx(propensity)
    theirs = roadrunner_amounts(sbml.path, ["C"], [0, 0.01])["C"][-1]
    assert model.ode([0.01])["C"].item() == pytest.approx(theirs, rel=1e-6)


def test_each_direction_of_a_net_rate_counts_pairs(tmp_path):
    text = str(reversible(tmp_path, "A A", "B B", "kf*A^2 - kr*B*B"))
    assert "2 A <-> 2 B @ mass_action(kf), mass_action(kr)" in text


@pytest.mark.parametrize("names", ["param k = 2", "param k = 2, cell = 1"])
def test_a_square_that_rxnlang_wrote_stays_as_written(tmp_path, names):
    model = rxnlang.parse(f"{names}; species A = 5; R1: 2 A -> A @ k*A*A")
    model.save(tmp_path / "own.xml")
    assert (
        rxnlang.load(tmp_path / "own.xml").reactions[0].propensity == model.reactions[0].propensity
    )


def test_a_scale_that_loses_a_start_value_says_so(tmp_path):
    with pytest.warns(UserWarning, match="A from 0.2 to 0"):
        decay(tmp_path, "mole", A=0.02).load(scale=10)


def test_one_scale_cannot_serve_two_units(tmp_path):
    with pytest.raises(rxnlang.UnsupportedError, match="1e-09 mole, mole"):
        decay(tmp_path, "mole", A=1).species(B=1, units="nmol").load(scale=10)


@needs_reference
def test_the_published_models_that_are_counts():
    files = (REFERENCE / "biomodels").glob("*.xml")
    counts = {int(f.name[5:15]) for f in files if "ODE only" not in str(rxnlang.load(f))}
    assert counts == {12, 35, 91, 189}
