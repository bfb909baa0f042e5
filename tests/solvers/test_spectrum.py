import numpy as np
import pytest

from rxnlang import SimulationError, UnsupportedError, parse

GENE = parse("m -> m+1 @ 4; m -> m-1 @ 2*m; p -> p+1 @ 5*m; p -> p-1 @ p; observe twice = 2*m")
OSCILLATOR = parse("""
    species x = 20, y = 60
    0 -> x @ 20; 2 x + y -> 3 x @ mass_action(1, size=20); x -> y @ 3*x; x -> 0 @ x
""")
OMEGA = np.array([0.0, 0.5, 2.0, 8.0])
LAGS = np.array([0.0, 0.3, 1.0, 2.5])


def gene_power(omega):
    mrna = 8 / (omega**2 + 4)
    return {"m": mrna, "p": (20 + 25 * mrna) / (omega**2 + 1), "twice": 4 * mrna}


def gene_correlation(lags):
    from_mrna = 50 / 3 * (2 * np.exp(-lags) - np.exp(-2 * lags))
    return {"m": np.exp(-2 * lags), "p": (10 * np.exp(-lags) + from_mrna) / (10 + 50 / 3)}


def test_linear_spectrum():
    omega = np.append(OMEGA, [-2, 1e9])
    result = GENE.spectrum(omega)
    for key, power in gene_power(omega).items():
        assert result[key].values == pytest.approx(power, rel=1e-9, abs=0)


def test_linear_autocorrelation():
    result = GENE.autocorrelation(LAGS[::-1])
    for key, correlation in gene_correlation(LAGS[::-1]).items():
        assert result[key].values == pytest.approx(correlation)


def test_simulated_spectrum_has_the_same_normalisation():
    # The relative error is about 1/sqrt(runs), and sqrt(2) times that at omega = 0.
    result = GENE.spectrum(OMEGA, runs=3000, seed=1)
    for key, power in gene_power(OMEGA).items():
        assert result[key].values == pytest.approx(power, rel=0.1)


def test_simulated_autocorrelation_repeats_with_its_seed():
    result = GENE.autocorrelation(LAGS, runs=1000, seed=1)
    for key, correlation in gene_correlation(LAGS).items():
        assert result[key].values == pytest.approx(correlation, abs=0.03)
    assert result.identical(GENE.autocorrelation(LAGS, runs=1000, seed=1))


def test_an_oscillator_needs_simulation():
    with pytest.raises(UnsupportedError, match="Give runs="):
        OSCILLATOR.spectrum(3)
    assert 0.6 < OSCILLATOR.spectrum(3, runs=50, seed=1).x.idxmax() < 1.1


def test_what_never_varies_has_no_correlation():
    model = parse("species g = 1, x; x -> x+1 @ g; x -> x-1 @ x")
    assert np.isnan(model.autocorrelation([1]).g).all()
    assert model.spectrum([1]).g == 0


def test_growth_has_no_stationary_noise():
    with pytest.raises(SimulationError, match="without bound"):
        parse("x -> x+1 @ 1").spectrum(1, runs=10)


@pytest.mark.parametrize(
    ("omega", "options"),
    [([], {}), ([np.nan], {}), (1, {"seed": 1}), (1, {"runs": 1}), (1e9, {"runs": 2})],
)
def test_bad_arguments(omega, options):
    with pytest.raises(ValueError, match=r"omega|runs|samples"):
        GENE.spectrum(omega, **options)
