"""Lets a state slide along a threshold that the rates on both sides push it towards."""

from collections.abc import Collection
from itertools import compress

import numpy as np

from rxnlang.expr.nodes import Expr, apply, total
from rxnlang.expr.operations import CONDITIONS
from rxnlang.network.network import Network
from rxnlang.solvers.discontinuities import switches_in
from rxnlang.solvers.ode.guards.observer import RewriteNeeded, StepObserver, Steps
from rxnlang.solvers.ode.rate_equations import RateEquations
from rxnlang.solvers.ode.rewriting import with_rates

# A stalled state is at a threshold within this many tolerances, and a ramp is this many atol wide.
_TOUCHING, _LEAST_WIDTH = 100, 1e3


class Sliding(StepObserver):
    @staticmethod
    def is_needed(equations: RateEquations) -> bool:
        return bool(equations.switches) and equations.has_formulas

    def observe(self, steps: Steps) -> int:
        problem, equations = self.problem, self.problem.equations
        rtol, atol, _ = self.tolerance
        held = set(steps.chattering)
        if steps.is_stalled:
            margins = problem.run_at(equations.margins, steps.state, steps.time)
            slack = _TOUCHING * (atol + rtol * np.abs(steps.state)).max()
            is_touched = np.abs(margins[len(equations.switches) :]) <= slack
            held.update(compress(equations.switches, is_touched))
        if held:
            in_rates = switches_in(equations.flows.coefficients)
            held &= {switch for switch in in_rates if switch.op in ("lt", "le", "gt", "ge")}
        if held:
            raise RewriteNeeded(
                with_ramps(equations.network, held, rtol, _LEAST_WIDTH * atol.max())
            )
        return len(steps.history)


def with_ramps(network: Network, switches: Collection[Expr], rtol: float, floor: float) -> Network:
    """The network with these comparisons in its rates spread over a ramp as wide as the tolerance.

    A state that is pushed against a threshold from both sides then slides along it, as in
    Filippov's solution, where the bare comparison would flip without end.
    """
    blended: set[Expr] = set()

    def ramp(node: Expr) -> Expr:
        low, high = node.args if node.op in ("lt", "le") else node.args[::-1]
        width = 10 * rtol * (apply("abs", low) + apply("abs", high)) + floor
        at_threshold = 1 if node.op in ("le", "ge") else 0
        return apply("min", apply("max", (high - low) / width + at_threshold, 0), 1)

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node in switches:
            result = ramp(node)
        elif node.op == "if" and args[0] in blended:
            return args[0] * args[1] + (1 - args[0]) * args[2]
        elif node.op in CONDITIONS[-3:] and blended.intersection(args):
            both = args[0] * args[-1]
            result = {"and": both, "or": total(args) - both, "not": 1 - args[0]}[node.op]
        else:
            return node.with_args(args)
        blended.add(result)
        return result

    return with_rates(network, visit)
