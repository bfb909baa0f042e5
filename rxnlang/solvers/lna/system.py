"""The means and covariances as one system of equations, for the ODE's integrator."""

from collections.abc import Mapping
from functools import cache, partial

import numpy as np

from rxnlang.kernels.addresses import address_of
from rxnlang.kernels.compiling import kernel
from rxnlang.numerics.lyapunov import Lyapunov
from rxnlang.solvers.lna.equations import Entries, NoiseEquations
from rxnlang.solvers.ode.elimination import Layout
from rxnlang.solvers.ode.newton import Shifted, Solve
from rxnlang.solvers.ode.sums import VECTOR
from rxnlang.solvers.ode.system import COUPLING, Coupling, System
from rxnlang.support.arrays import Floats


class NoiseSystem(System):
    """The state is the means, then the upper triangle of C, where C' = J C + C J' + D."""

    equations: NoiseEquations

    def __init__(
        self, equations: NoiseEquations, values: Mapping[str, float], covariance: Floats
    ) -> None:
        super().__init__(equations, values)
        self._count, self._places = equations.size, equations.places
        self.start = self._packed(self.start, covariance)
        self.size = len(self.start)
        self._drift, self.rates = self.rates, self.evaluator(equations.sources)
        self.derivative = self._derivative
        _, _, columns, first = equations.jacobian
        self._coupling = first.astype(np.uint32), columns.astype(np.uint32), self._places.ravel()

    def _packed(self, means: Floats, matrix: Floats) -> Floats:
        return np.concatenate([means, matrix[self.equations.triangle]])

    def _derivative(self, state: Floats, elapsed: float) -> Floats:
        change = self.rates(state, elapsed)
        _carry(self._coupling, self.slopes(state, elapsed), np.ascontiguousarray(state), change)
        return change

    def coupling(self) -> tuple[int, Coupling]:
        return _carry_address(), self._coupling

    def layout(self) -> Layout | None:
        return self.equations.joint_layout

    def shifted(self, state: Floats, elapsed: float) -> Shifted:
        """The means are corrected first; what that does to C' joins C's own Lyapunov equation."""
        count, for_means = self._count, super().shifted(state, elapsed)
        lyapunov = Lyapunov(self.jacobian(state, elapsed))
        point, rates = state.copy(), self._derivative(state, elapsed)

        def solve(shift: float, solve_means: Solve, b: Floats, scale: Floats) -> Floats:
            moved = point.copy()
            step = solve_means(b[:count], scale[:count])
            moved[:count] += step
            right = -b / shift - (self._derivative(moved, elapsed) - rates)
            return self._packed(step, lyapunov.solve(right.take(self._places), -0.5 / shift))

        return lambda shift: partial(solve, shift, for_means(shift))

    def fire(self, position: int, state: Floats, time: float) -> Floats:
        jump, count = self.equations.jumps[position], self._count
        carry = np.eye(count)
        carry[jump.targets] = self._matrix(jump.slopes, count, state, time)[jump.targets]
        covariance = carry @ state.take(self._places) @ carry.T
        covariance += self._matrix(jump.scatter, count, state, time)
        return self._packed(super().fire(position, state[:count], time), covariance)

    def cross(self, switches: list[int], states: Floats, elapsed: Floats) -> Floats:
        """Runs that cross early spend longer at the new rates, which stretches their spread."""
        equations, count, state = self.equations, self._count, states[1]
        time = self.registers[-2] + elapsed[1]
        before = self._drift(states[0, :count], elapsed[0])
        change = self._drift(state[:count], elapsed[1]) - before
        normals = self._matrix(equations.threshold_slopes, len(equations.switches), state, time)
        speeds = normals @ before + self.run_at(equations.threshold_speeds, state, time)
        moving = [k for k in switches if speeds[k] and normals[k].any()]
        if not moving:
            return state
        carry = np.eye(count) + np.outer(change, normals[moving[0]] / speeds[moving[0]])
        return self._packed(state[:count], carry @ state.take(self._places) @ carry.T)

    def _matrix(self, entries: Entries, rows: int, state: Floats, time: float) -> Floats:
        filled = np.zeros((rows, self._count))
        filled[entries.rows, entries.columns] = self.run_at(entries.block, state, time)
        return filled


@cache
def _carry_address() -> int:
    return address_of(_carry, (COUPLING, VECTOR, VECTOR, VECTOR))


@kernel
def _carry(coupling: Coupling, slopes: Floats, state: Floats, change: Floats) -> int:
    """Add J C + C J', given J in compressed rows and the place of each entry of C."""
    first, columns, places = coupling
    count = first.size - 1
    for i in range(count):
        for j in range(count):
            total = 0.0
            for k in range(first[i], first[i + 1]):
                term = np.uint64(k)
                total += slopes[term] * state[places[np.uint64(j * count + columns[term])]]
            change[places[i * count + j]] += 2 * total if i == j else total
    return count
