import pytest
from scipy import stats

import rxnlang
from tests.support.distributions import assert_counts_follow

MODEL = "species x = 3; last0: x -> x+1 @ 20; x -> x-1 @ x"
CALLS = {
    "simulate": lambda model, **given: model.simulate([1], **given),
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


@pytest.mark.parametrize("solver", CALLS)
def test_a_missing_steady_state_is_blamed_on_the_start(solver):
    model = rxnlang.parse("species x = 50; x -> x+1 @ 100")
    with pytest.raises(rxnlang.RxnError, match='start="stationary" could not be found') as caught:
        CALLS[solver](model, start="stationary")
    assert caught.value.problems[0].remedy.startswith("Leave out start=")
    CALLS[solver](model)


def test_a_mistake_in_the_model_keeps_its_own_remedy():
    with pytest.raises(rxnlang.SimulationError, match=r"stationary[\s\S]*max\(0"):
        rxnlang.parse("x -> x+2 @ 5 - x; x -> x-1 @ x").simulate(1, start="stationary")


def test_runs_start_with_a_var_at_rest():
    model = rxnlang.parse("""var hormone = 0; hormone' = 6 - 2*hormone + t
        species m; m -> m+1 @ 4*hormone; m -> m-1 @ m""")
    runs = model.simulate([0], 4000, seed=1, start="stationary")
    assert runs["hormone"].values == pytest.approx(3)
    assert_counts_follow(runs["m"].values[:, 0], stats.poisson(12).pmf(range(60)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("param k ~ gamma(2, 3); x -> x+1 @ k; x -> x-1 @ x", "'k' is random"),
        ("var v = 0; v' = x - v; x -> x+1 @ 3; x -> x-1 @ x", "'x' drives the var 'v'"),
        ("var v = 1; v' = v; x -> x+1 @ v; x -> x-1 @ x", "'v'"),
        ("var d = 1; d' = -d; species x = 9; x -> 0 @ d*x", "depends on the course"),
        (
            "var gut = 1, d = 0; gut' = -gut; d' = gut - 2*d; species x = 9; x -> 0 @ d*x",
            "depends on the course",
        ),
    ],
)
def test_runs_that_share_no_known_steady_state_are_refused(text, cause):
    with pytest.raises(rxnlang.RxnError, match=f"stationary.*{cause}"):
        rxnlang.parse(text).simulate(1, start="stationary")
