import math

import numpy as np
import pytest

from rxnlang.kernels.arithmetic import OPCODES
from rxnlang.kernels.interpreter import execute_for_each


def interpreted(op, values):
    code = np.array([[OPCODES[op], 1, 0, 0, 0]], np.uint32)
    inputs, outputs = np.array([[0], [1]], np.uint32)
    results = np.empty((values.size, 1))
    execute_for_each(code, np.zeros(2), inputs, values.reshape(-1, 1), outputs, results)
    return results[:, 0]


@pytest.mark.parametrize("op", ["sin", "cos"])
def test_sine_and_cosine_are_right_to_rounding(op):
    rng = np.random.default_rng(1)
    anywhere = rng.choice([-1, 1], 100_000) * 10 ** rng.uniform(-12, 12, 100_000)
    near_zeros_and_peaks = np.arange(0, 700_000, 7) * (math.pi / 2)
    angles = np.concatenate([anywhere, near_zeros_and_peaks])
    ours = interpreted(op, angles)
    np.testing.assert_allclose(ours, list(map(getattr(math, op), angles)), rtol=5e-16, atol=1e-30)
    assert abs(ours).max() == 1
    assert np.isnan(interpreted(op, np.array([math.nan, math.inf]))).all()
