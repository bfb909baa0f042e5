"""The solvers of (I - shift * J) x = b, against dense algebra."""

import numpy as np
import pytest

from rxnlang.numerics import sparse_lu
from rxnlang.numerics.gcr import ShiftedSolver, gcr


def compressed(matrix):
    rows, columns = np.nonzero(matrix)
    pattern = sparse_lu.Pattern(len(matrix), rows, columns, np.arange(rows.size))
    return pattern, matrix[rows, columns]


def random_flows(size, seed):
    """A Jacobian of conversions and losses, and a right side."""
    random = np.random.default_rng(seed)
    flows = random.lognormal(0, 2, (size, size)) * (random.random((size, size)) < 4 / size)
    return flows - np.diag(flows.sum(0) + 0.1), random.normal(size=size)


@pytest.mark.parametrize("size", [1, 7, 120])
def test_complete_factors_serve_any_shift(size):
    matrix, b = random_flows(size, size)
    pattern, values = compressed(matrix)
    factors = sparse_lu.blank_factors(sparse_lu.complete_elimination(pattern))
    for shift in (1e-3, 50.0):
        x = b.copy()
        sparse_lu.factorise(factors, values, shift)
        sparse_lu.substitute(factors, x)
        assert x == pytest.approx(np.linalg.solve(np.eye(size) - shift * matrix, b), rel=1e-8)


def test_a_hub_is_eliminated_without_fill():
    matrix = np.eye(50)
    matrix[0] = matrix[:, 0] = 1.0
    pattern, values = compressed(matrix)
    assert sparse_lu.complete_elimination(pattern).columns.size == values.size


def test_double_doubles_keep_a_total_that_floats_lose():
    pattern, values = compressed(np.array([[-1.0, 3.0], [1.0, -3.0]]))
    factors = sparse_lu.blank_factors(sparse_lu.complete_elimination(pattern))
    x = np.array([1.0, 0.0])
    sparse_lu.factorise_precisely(factors, values, np.zeros(4), 1e18)
    sparse_lu.substitute_precisely(factors, x, np.zeros(2))
    assert x == pytest.approx([0.75, 0.25], rel=1e-12)


@pytest.mark.parametrize("shift", [0.1, 100.0])
def test_the_iterative_solver_meets_the_tolerance(shift):
    matrix, b = random_flows(300, 0)
    pattern, values = compressed(matrix)
    x = ShiftedSolver(pattern)(values, shift)(b.copy(), np.full(300, 1e-7))
    assert x == pytest.approx(np.linalg.solve(np.eye(300) - shift * matrix, b), abs=1e-7)


def test_gcr_needs_a_direction_for_each_distinct_eigenvalue():
    diagonal, products = np.tile([1.0, 10.0, 100.0], 40), []

    def multiply(x):
        products.append(x)
        return diagonal * x

    assert gcr(multiply, np.copy, np.ones(120), np.full(120, 1e-8)) == pytest.approx(1 / diagonal)
    assert len(products) == 3


def test_gcr_says_when_it_has_not_converged():
    assert gcr(lambda x: np.roll(x, 1), np.copy, np.eye(200)[0], np.full(200, 1e-8)) is None
