import io

import numpy as np
import pytest
from matplotlib import pyplot

import rxnlang

GENE = rxnlang.parse("param k = 4; m -> m+1 @ k; m -> m-1 @ m; p -> p+1 @ m; p -> p-1 @ p")
RESULTS = {
    "one run": lambda: GENE.simulate(5, seed=1),
    "runs": lambda: GENE.simulate(5, 50, seed=1),
    "snapshot": lambda: GENE.simulate([5], 500, seed=1),
    "trajectory": lambda: GENE.trajectory(5, 3, seed=1),
    "statistics": lambda: GENE.statistics(5, 50, seed=1),
    "ode": lambda: GENE.ode(5),
    "steady ode": GENE.ode,
    "fixed points": GENE.steady_states,
    "steady lna": GENE.lna,
    "cme": lambda: GENE.cme(5),
    "steady cme": GENE.cme,
    "spectrum": lambda: GENE.spectrum(np.geomspace(0.01, 100, 30)),
    "swept runs": lambda: GENE.sweep(k=[1, 2, 4]).simulate(5, 20, seed=1),
    "swept steady lna": lambda: GENE.sweep(k=[1, 2, 4]).lna(),
    "swept cme": lambda: GENE.sweep(k=[1, 4]).cme(),
}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("kind", RESULTS)
def test_each_result_gets_a_labelled_panel_for_each_species(kind):
    figure = rxnlang.plot(RESULTS[kind]())
    assert len(figure.axes) == 2
    for panel, name in zip(figure.axes, "mp", strict=True):
        assert name in (panel.get_xlabel(), panel.get_ylabel())
        assert panel.has_data()
    figure.savefig(io.BytesIO(), format="raw", dpi=30)


def test_the_curve_is_the_result():
    result = GENE.ode(5)
    (panel,) = rxnlang.plot(result, "p").axes
    np.testing.assert_array_equal(panel.lines[0].get_xydata(), np.c_[result.time, result.p])


def test_a_comparison_shows_every_view():
    figure = GENE.compare(5, runs=200, seed=1).plot()
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels == ["10 of 200 runs", "ODE", "linear noise, ±2 sd", "all runs", "master equation"]


def test_a_joint_marginal_is_a_map():
    panel = rxnlang.plot(GENE.cme().marginal("m", "p")).axes[0]
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("m", "p")


def test_many_species_are_cut_to_twelve_and_say_so():
    figure = rxnlang.plot(rxnlang.parse("species x[1..30] = 1").ode(1))
    assert len(figure.axes) == 12
    assert figure.get_suptitle() == "12 of 30 variables"


def test_other_things_are_refused():
    with pytest.raises(TypeError, match="result of a solver"):
        rxnlang.plot([1, 2])


def test_a_figure_that_a_notebook_has_shown_is_not_shown_again(monkeypatch):
    figure = rxnlang.plot(rxnlang.example("birth_death").ode(1))
    figure._repr_html_()
    assert pyplot.fignum_exists(figure.number)
    monkeypatch.setattr(pyplot, "get_backend", lambda: "inline")
    figure._repr_html_()
    assert not pyplot.fignum_exists(figure.number)
