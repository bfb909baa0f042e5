import numpy as np
import pytest
from scipy import stats

from rxnlang.numerics.fourier.panels import Grids, spectra
from rxnlang.numerics.fourier.synthesis import synthesize


def test_a_function_that_needs_every_frequency_is_evaluated_at_few():
    period, asked = 2**18, []

    def geometric(turns):
        return 1 / (1 - 5000 * np.expm1(2j * np.pi * turns))

    def evaluate(turns, cases, tol, damp):
        asked.append(turns.size)
        return geometric(turns)[None], np.empty((1, turns.size, 0))

    cases = Grids(np.array([period]), np.array([0]), np.array([period - 1]))
    (spectrum,) = spectra(evaluate, cases, 1e-8)
    assert np.linalg.norm(spectrum - geometric(np.arange(period // 2 + 1) / period)) < 1e-8
    assert sum(asked) < 600


@pytest.mark.parametrize("frequencies", [32, 4097])
def test_a_range_that_wraps_around_the_period(frequencies):
    spectrum = np.exp(1e5 * np.expm1(2j * np.pi * np.arange(frequencies) / 8192))
    found = synthesize(spectrum, 8192, 97_001, 103_000)
    np.testing.assert_allclose(found, stats.poisson.pmf(np.arange(97_001, 103_001), 1e5), 0, 1e-12)
