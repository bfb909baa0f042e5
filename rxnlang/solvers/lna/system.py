"""The means and covariances as one system of equations, for the ODE's integrator."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from rxnlang.runtime.interpreter import Floats
from rxnlang.solvers.lna.equations import Entries, NoiseEquations
from rxnlang.solvers.lna.lyapunov import Lyapunov
from rxnlang.solvers.ode.newton import Shifted, Solve
from rxnlang.solvers.ode.sums import Positions
from rxnlang.solvers.ode.system import System


class NoiseSystem(System):
    """The state is the means, then the upper triangle of C, where C' = J C + C J' + D.

    Newton's matrix leaves out how C' depends on the means, which only delays it by one iteration.
    """

    equations: NoiseEquations

    def __init__(
        self, equations: NoiseEquations, values: Mapping[str, float], covariance: Floats
    ) -> None:
        super().__init__(equations, values)
        count = self._count = equations.size
        rows, columns = self.triangle = np.triu_indices(count)
        self._upper, self._lower = rows * count + columns, columns * count + rows
        self.places: Positions = np.empty((count, count), np.int64)
        self.places[rows, columns] = self.places[columns, rows] = count + np.arange(len(rows))
        self.start = self._packed(self.start, covariance)
        self.size = len(self.start)
        self._drift, self.derivative = self.derivative, self._derivative
        self._diffusion = self.evaluator(equations.diffusion.sums)
        self._diffused = self.places[equations.diffusion.rows, equations.diffusion.columns]

    def _packed(self, means: Floats, matrix: Floats) -> Floats:
        return np.concatenate([means, matrix.take(self._upper)])

    def _derivative(self, state: Floats, elapsed: float) -> Floats:
        means = state[: self._count]
        change = np.zeros(self.size)
        change[: self._count] = self._drift(means, elapsed)
        change[self._diffused] = self._diffusion(means, elapsed)
        carried = super().jacobian(means, elapsed) @ state.take(self.places)
        change[self._count :] += carried.take(self._upper) + carried.take(self._lower)
        return change

    def jacobian(self, state: Floats, elapsed: float) -> Floats:
        slopes = super().jacobian(state[: self._count], elapsed)
        carried = (slopes @ self._units).reshape(len(self._upper), -1)
        return block_diag(slopes, (carried[:, self._upper] + carried[:, self._lower]).T)

    @cached_property
    def _units(self) -> Floats:
        """The symmetric matrix that each entry of the triangle stands for."""
        return np.equal.outer(np.arange(self._count, self.size), self.places) * 1.0

    def shifted(self, state: Floats, elapsed: float) -> Shifted:
        count = self._count
        for_means = super().shifted(state[:count], elapsed)
        lyapunov = Lyapunov(super().jacobian(state[:count], elapsed))

        def solver(shift: float) -> Solve:
            solve_means = for_means(shift)
            return lambda b, scale: self._packed(
                solve_means(b[:count], scale[:count]),
                lyapunov.solve(b.take(self.places) / -shift, -0.5 / shift),
            )

        return solver

    def fire(self, position: int, state: Floats, time: float) -> Floats:
        jump, count = self.equations.jumps[position], self._count

        def matrix(entries: Entries) -> Floats:
            filled = np.zeros((count, count))
            filled[entries.rows, entries.columns] = self.run_at(entries.block, state, time)
            return filled

        carry, scatter = np.eye(count), matrix(jump.scatter)
        carry[jump.targets] = matrix(jump.slopes)[jump.targets]
        covariance = carry @ state.take(self.places) @ carry.T + scatter
        return self._packed(super().fire(position, state[:count], time), covariance)
