"""Equations with values: what a solver calls while it runs."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from numba import types, uint32

from rxnlang.kernels.interpreter import Code, execute_for_each
from rxnlang.kernels.program import Block
from rxnlang.solvers.ode.elimination import Layout
from rxnlang.solvers.ode.equations import Equations
from rxnlang.solvers.ode.newton import Shifted
from rxnlang.solvers.ode.sums import Evaluator, Sums
from rxnlang.support.arrays import Floats

Coupling = tuple[Code, Code, Code]
COUPLING = types.UniTuple(uint32[::1], 3)
_UNUSED, _ONCE = np.empty(0, np.uint32), np.empty((1, 0))


class System:
    """Times passed to `derivative` and `jacobian` count from the origin of the last `enter`.

    Near that origin, steps can then be far shorter than the spacing of floats at t.
    """

    def __init__(self, equations: Equations, values: Mapping[str, float]) -> None:
        self.equations = equations
        self.size = equations.size
        self.start = np.array([values[key] for key in equations.names])
        self.start_time = values.get("t", 0.0)
        self._values = values
        self._program = equations.program
        self.registers = self._program.registers(values)
        slots = self._program.slots
        self._assigned = np.array([slots[key] for key in equations.assigned], np.uint32)
        self._held = self.registers[equations.size + 1 :][: len(equations.held)]
        self.enter(0.0, np.inf)
        self._refresh_constants()
        self.rates = self.evaluator(equations.rates)
        self.derivative: Callable[[Floats, float], Floats] = self.rates
        # An infinite slope, as that of sqrt(x) at 0, is of no use to Newton's method.
        self.slopes = self.evaluator(equations.jacobian.sums, finite=True)

    def enter(self, origin: float, latest: float) -> None:
        self.registers[-2], self.registers[-1] = origin, latest

    def hold(self, sides: Floats) -> None:
        """Until `release`, the rates and conditions take these for the values of the switches."""
        self._held[0], self._held[1:] = 1.0, sides

    def release(self) -> None:
        self._held[0] = 0.0

    def evaluator(self, sums: Sums, *, finite: bool = False) -> Evaluator:
        code, _ = self.equations.code_of(sums.block)
        return Evaluator((code, *sums[1:], self.registers, self.equations.size, finite))

    def jacobian(self, state: Floats, elapsed: float) -> Floats:
        """As a dense matrix."""
        pattern, slopes = self.equations.jacobian, self.slopes(state, elapsed)
        matrix = np.zeros((*state.shape[:-1], self.equations.size, self.equations.size))
        matrix[..., pattern.rows, pattern.columns] = slopes
        return matrix

    def coupling(self) -> tuple[int, Coupling]:
        """The address (or 0) and tables of a kernel that adds terms in the slopes to `rates`."""
        return 0, (_UNUSED, _UNUSED, _UNUSED)

    def layout(self) -> Layout | None:
        """That of the factors of I - shift * J, if they are cheap enough to find."""
        return self.equations.layout

    def shifted(self, state: Floats, elapsed: float) -> Shifted:
        """Solvers of (I - shift * J) x = b, for a system with no such layout."""
        return partial(self.equations.sparse_solver, self.slopes(state, elapsed))

    def flows(self, state: Floats, time: float) -> Floats:
        """The rate of each flow."""
        self.run_at(self.equations.rates.block, state, time)
        return self.registers[self.equations.flow_factors].prod(1)

    def run(self, block: Block, moments: Floats, parameters: Floats | None = None) -> Floats:
        """A routine's results for each row of (state, t), and of the parameters that events set."""
        inputs, registers = np.arange(self.equations.size + 1, dtype=np.uint32), self.registers
        if parameters is not None:
            inputs, registers = np.concatenate([inputs, self._assigned]), registers.copy()
            moments = np.hstack([moments, parameters])
        code, outputs = self.equations.code_of(block)
        results = np.empty((len(moments), len(outputs)))
        execute_for_each(code, registers, inputs, moments, outputs, results)
        return results

    def run_at(self, block: Block, state: Floats, time: float) -> Floats:
        code, outputs = self.equations.code_of(block)
        size, results = self.equations.size, np.empty(len(outputs))
        self.registers[:size], self.registers[size] = state[:size], time
        execute_for_each(code, self.registers, _UNUSED, _ONCE, outputs, results[None])
        return results

    def fire(self, position: int, state: Floats, time: float) -> Floats:
        """Carry out an event, and give the state after it."""
        equations, state = self.equations, state.copy()
        results = self.run_at(equations.effects[position], state, time).tolist()
        for key, value in zip(equations.outcomes[position], results, strict=True):
            if key in equations.index:
                state[equations.index[key]] = value
            else:
                self.registers[self._program.slots[key]] = value
        if equations.assigned:
            self._refresh_constants()
        return state

    def cross(self, switches: list[int], states: Floats, elapsed: Floats) -> Floats:
        """The state past some thresholds, given the states and times just before and just after."""
        return states[1]

    def parameter(self, key: str) -> float:
        return self.registers[self._program.slots[key]]

    def assigned_parameters(self) -> Floats:
        return self.registers.take(self._assigned)

    def values_at(self, state: Floats, time: float) -> dict[str, float]:
        """For expressions whose derived parameters are expanded."""
        equations = self.equations
        return {
            **self._values,
            **dict(zip(equations.assigned, self.assigned_parameters().tolist(), strict=True)),
            **dict(zip(equations.names, state.tolist(), strict=False)),
            "t": time,
        }

    def _refresh_constants(self) -> None:
        block = self._program.hoisted[0]
        if block.start < block.stop:
            self.run_at(block, self.start, 0.0)
