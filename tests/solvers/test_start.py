import pytest

import rxnlang

MODEL = "species x = 3; last0: x -> x+1 @ 20; x -> x-1 @ x"
CALLS = {
    "ode": lambda model, **given: model.ode([1], **given),
    "lna": lambda model, **given: model.lna([1], **given),
    "moments": lambda model, **given: model.moments([1], **given),
    "cme": lambda model, **given: model.cme([1], **given),
    "fokker_planck": lambda model, **given: model.fokker_planck([1], tol=0.1, **given),
    "passage": lambda model, **given: model.first_passage("x > 25", [1], **given),
    "sampled passage": lambda model, **given: model.first_passage("x > 25", [1], runs=5, **given),
}


@pytest.mark.parametrize("solver", CALLS)
def test_a_result_says_how_it_started(solver):
    model = rxnlang.parse(MODEL)
    assert "start" not in CALLS[solver](model).attrs
    assert CALLS[solver](model, start="stationary").attrs["start"] == "stationary"
    assert CALLS[solver](model, start=model.cme([0.5])).attrs["start"] == "distribution"


def test_a_sampled_passage_keeps_its_settings_and_takes_any_label():
    model = rxnlang.parse("species x = 3; last0: x -> x-1 @ x")
    found = model.first_passage("x == 5", runs=5, seed=1, method="fixed_step", dt=0.01)
    assert (found.item(), found.attrs["dt"], found.attrs["model"]) == (0, 0.01, str(model))


def test_runs_record_their_start():
    model = rxnlang.parse("x -> x+1 @ 5; x -> x-1 @ x")
    assert model.simulate(1, start="stationary").attrs["start"] == "stationary"
    assert "start" not in model.simulate(1).attrs
