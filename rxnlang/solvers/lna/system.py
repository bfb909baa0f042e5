"""The means and covariances as one system of equations, for the ODE's integrator."""

from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np
from scipy.linalg import block_diag

from rxnlang.runtime.interpreter import Floats
from rxnlang.solvers.lna.equations import Entries, NoiseEquations
from rxnlang.solvers.lna.lyapunov import Lyapunov
from rxnlang.solvers.ode.newton import Shifted, Solve
from rxnlang.solvers.ode.sums import Positions
from rxnlang.solvers.ode.system import System


class NoiseSystem(System):
    """The state is the means, then the upper triangle of C, where C' = J C + C J' + D."""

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
        """How C' depends on the means is left out, which delays Newton by only one iteration."""
        slopes = super().jacobian(state[: self._count], elapsed)
        carried = (slopes @ self._units).reshape(len(self._upper), -1)
        return block_diag(slopes, (carried[:, self._upper] + carried[:, self._lower]).T)

    @cached_property
    def _units(self) -> Floats:
        """The symmetric matrix that each entry of the triangle stands for."""
        return np.equal.outer(np.arange(self._count, self.size), self.places) * 1.0

    def shifted(self, state: Floats, elapsed: float) -> Shifted:
        """The means are corrected first; what that does to C' joins C's own Lyapunov equation."""
        count = self._count
        for_means = super().shifted(state[:count], elapsed)
        lyapunov = Lyapunov(super().jacobian(state[:count], elapsed))

        point, rates = state.copy(), self._derivative(state, elapsed)

        def solve(shift: float, solve_means: Solve, b: Floats, scale: Floats) -> Floats:
            moved = point.copy()
            step = solve_means(b[:count], scale[:count])
            moved[:count] += step
            right = -b / shift - (self._derivative(moved, elapsed) - rates)
            return self._packed(step, lyapunov.solve(right.take(self.places), -0.5 / shift))

        return lambda shift: partial(solve, shift, for_means(shift))

    def fire(self, position: int, state: Floats, time: float) -> Floats:
        jump, count = self.equations.jumps[position], self._count
        carry = np.eye(count)
        carry[jump.targets] = self._matrix(jump.slopes, count, state, time)[jump.targets]
        covariance = carry @ state.take(self.places) @ carry.T
        covariance += self._matrix(jump.scatter, count, state, time)
        return self._packed(super().fire(position, state[:count], time), covariance)

    def cross(self, switches: list[int], states: Floats, elapsed: Floats) -> Floats:
        """Runs that cross early spend longer at the new rates, which stretches their spread."""
        equations, count, state = self.equations, self._count, states[1]
        time = self._registers[-2] + elapsed[1]
        before = self._drift(states[0, :count], elapsed[0]).copy()
        change = self._drift(state[:count], elapsed[1]) - before
        normals = self._matrix(equations.threshold_slopes, len(equations.switches), state, time)
        speeds = normals @ before + self.run_at(equations.threshold_speeds, state, time)
        moving = [k for k in switches if speeds[k] and normals[k].any()]
        if not moving:
            return state
        carry = np.eye(count) + np.outer(change, normals[moving[0]] / speeds[moving[0]])
        return self._packed(state[:count], carry @ state.take(self.places) @ carry.T)

    def _matrix(self, entries: Entries, rows: int, state: Floats, time: float) -> Floats:
        filled = np.zeros((rows, self._count))
        filled[entries.rows, entries.columns] = self.run_at(entries.block, state, time)
        return filled
