"""The means and covariances as one problem, for the ODE's integrator."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from rxnlang.numerics.gcr import Shifted, Solve
from rxnlang.numerics.lyapunov import Lyapunov
from rxnlang.numerics.sparse_lu import Elimination
from rxnlang.solvers.lna.equations import MatrixRoutine, NoiseEquations
from rxnlang.solvers.ode.problem import OdeProblem
from rxnlang.solvers.ode.right_side import couple
from rxnlang.support.arrays import Floats


class NoiseProblem(OdeProblem):
    """The state is the means, then the upper triangle of C, where C' = J C + C J' + D."""

    equations: NoiseEquations
    has_jump_map = True

    def __init__(
        self, equations: NoiseEquations, values: Mapping[str, float], covariance: Floats
    ) -> None:
        super().__init__(equations, values)
        self._count, self._places = equations.size, equations.places
        self.start, self.places = self._packed(self.start, covariance), self._places.ravel()
        self.rates = self.evaluator(equations.sources)
        self._side, _ = self.right_side()

    def _packed(self, means: Floats, matrix: Floats) -> Floats:
        return np.concatenate([means, matrix[self.equations.triangle]])

    def _joint_derivative(self, state: Floats, time: float) -> Floats:
        change, self._side.values[:] = self.rates(state, time), self.jacobian_values(state, time)
        couple(self._side, state, change)
        return change

    def elimination(self) -> Elimination | None:
        return self.equations.joint_elimination

    def shifted(self, values: Floats, state: Floats, time: float) -> Shifted:
        """The means are corrected first; what that does to C' joins C's own Lyapunov equation."""
        count, for_means = self._count, super().shifted(values, state, time)
        lyapunov = Lyapunov(self.jacobian(state, time))
        point, rates = state.copy(), self._joint_derivative(state, time)

        def solve(shift: float, solve_means: Solve, b: Floats, scale: Floats) -> Floats:
            moved = point.copy()
            step = solve_means(b[:count], scale[:count])
            moved[:count] += step
            right = -b / shift - (self._joint_derivative(moved, time) - rates)
            return self._packed(step, lyapunov.solve(right.take(self._places), -0.5 / shift))

        return lambda shift: partial(solve, shift, for_means(shift))

    def map_event(self, position: int, state: Floats, time: float) -> None:
        jump, count = self.equations.jumps[position], self._count
        carry = np.eye(count)
        carry[jump.targets] = self._matrix(jump.derivatives, count, state, time)[jump.targets]
        covariance = carry @ state.take(self._places) @ carry.T
        covariance += self._matrix(jump.scatter, count, state, time)
        state[:] = self._packed(state[:count], covariance)

    def map_crossing(self, switches: list[int], states: Floats, times: Floats) -> Floats:
        """Runs that cross early spend longer at the new rates, which stretches their spread."""
        equations, count, state, time = self.equations, self._count, states[1], times[1]
        before = self.derivative(states[0], times[0])
        change = self.derivative(state, time) - before
        normals = self._matrix(
            equations.threshold_derivatives, len(equations.switches), state, time
        )
        speeds = normals @ before + self.run_at(equations.threshold_speeds, state, time)
        moving = [k for k in switches if speeds[k] and normals[k].any()]
        if not moving:
            return state
        carry = np.eye(count) + np.outer(change, normals[moving[0]] / speeds[moving[0]])
        return self._packed(state[:count], carry @ state.take(self._places) @ carry.T)

    def _matrix(self, routine: MatrixRoutine, rows: int, state: Floats, time: float) -> Floats:
        filled = np.zeros((rows, self._count))
        filled[routine.rows, routine.columns] = self.run_at(routine.block, state, time)
        return filled
