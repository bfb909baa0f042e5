import numpy as np
import pytest
from scipy.linalg import solve_continuous_lyapunov

from rxnlang.numerics.lyapunov import Lyapunov, if_clearly_stable, solve_by_resolvents


def test_the_blocked_lyapunov_solver():
    random = np.random.default_rng(0)
    matrix, right = random.normal(size=(2, 150, 150))
    x = Lyapunov(matrix).solve(right + right.T, -20.0)
    shifted = matrix - 20 * np.eye(150)
    assert np.abs(shifted @ x + x @ shifted.T - right - right.T).max() < 1e-10


def test_lyapunovs_equation_by_resolvents():
    matrix = np.array([[-1e4, 0, 0], [1, -0.01, 1], [0, -1, -0.01]])

    def filtered(horizon):
        resolvent = np.linalg.inv(np.eye(3) - horizon * matrix)
        return resolvent, resolvent @ resolvent.T

    expected = solve_continuous_lyapunov(matrix, -np.eye(3))
    assert solve_by_resolvents(filtered, 1.0, 1e4) == pytest.approx(expected, rel=1e-8, abs=1e-12)


def test_a_clearly_stable_matrix_gets_its_eigenvalues_from_the_solver():
    solver = if_clearly_stable(np.array([[-1.0, 8.0], [-0.5, -1.0]]))
    assert np.allclose(np.sort_complex(solver.eigenvalues), [-1 - 2j, -1 + 2j])


def test_eigenvalues_that_rounding_could_decide_are_not_vouched_for():
    # Each stage amplifies a thousandfold, so a feedback far under rounding makes the loop unstable.
    loop = 1e3 * np.eye(8, k=1) - np.eye(8)
    loop[-1, 0] = 1e-20
    for matrix in (loop, np.diag([-1.0, -1e-12]), np.diag([-1.0, 0.5]), np.array([[np.nan]])):
        assert if_clearly_stable(matrix) is None
