"""Every non-negative fixed point that a search finds, with its stability."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from rxnlang.expr.nodes import Expr
from rxnlang.expr.operations import evaluate
from rxnlang.network.names import free_name
from rxnlang.network.network import Network
from rxnlang.results.provenance import provenance
from rxnlang.solvers.capabilities import require
from rxnlang.solvers.ode.equations import equations_of
from rxnlang.solvers.ode.integration import named_columns, start_scale
from rxnlang.solvers.ode.steady.newton import Balance
from rxnlang.solvers.ode.steady.relax import come_to_rest, quickest
from rxnlang.solvers.ode.system import System
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import SimulationError, UnsupportedError
from rxnlang.support.progress import progress

MAX_SPECIES = 1500
_ITERATIONS = 80
# A step may shrink an amount by at most this factor, which keeps it positive.
_LEAST_SHARE = 1e-3
_SAME = 1e-5
# Guesses are followed together, as many as have this many entries in their Jacobians.
_BATCH_FLOATS = 2**17
# Rounds of guesses between known roots go on until so many in a row have found nothing.
_IDLE_ROUNDS, _MOST_ROUNDS = 10, 100


def steady_states(network: Network) -> xr.Dataset:
    """The non-negative fixed points that share the start's conserved totals, along `state`.

    Newton's method runs from points spread over many orders of magnitude, and again from between
    the roots that it finds; no search can promise them all. `eigenvalue` is the real part of the
    leading eigenvalue and `frequency` its imaginary part. A line of fixed points is listed once,
    as not `isolated`.
    """
    require(network, "steady_states", steady=True)
    return search_fixed_points(network)


def search_fixed_points(network: Network) -> xr.Dataset:
    """`steady_states` of any model without `t` or events, for a solver that needs only a guide."""
    if len(network.species) > MAX_SPECIES:
        raise UnsupportedError(
            f"steady_states takes at most {MAX_SPECIES:,} species, not {len(network.species):,}",
            "Use ode() with a late time.",
        )
    system = System(equations_of(network), network.values())
    search = _Search(Balance(system), start_scale(system, 1.0).min(initial=1.0))
    with np.errstate(all="ignore"):
        states = search.run()
    leading = np.array([search.leading(state) for state in states], complex)
    columns = named_columns(system, states, np.zeros(len(states)), np.empty((len(states), 0)))
    verdicts = {
        "stable": leading.real < 0,
        "eigenvalue": leading.real,
        "frequency": leading.imag,
        "isolated": ~search.are_on_lines(states),
    }
    columns.update({free_name(key, columns): verdict for key, verdict in verdicts.items()})
    dimension = free_name("state", columns)
    return xr.Dataset(
        {key: (dimension, column) for key, column in columns.items()},
        {dimension: np.arange(len(states))},
        provenance(network, "steady_states"),
    )


class _Search:
    def __init__(self, balance: Balance, least: float) -> None:
        self.balance, self._system, self._least = balance, balance.system, least
        rates = self._system.equations.rates
        self._gross = self._system.evaluator(rates._replace(weights=np.abs(rates.weights)))
        self._found: list[Floats] = []
        self._has_line = False
        self._batch = _BATCH_FLOATS // (self._system.size**2 + 1) + 1

    def run(self) -> Floats:
        system, size = self._system, self._system.size
        with suppress(SimulationError):
            self._keep(
                come_to_rest(system.equations, system.values_at(system.start, 0.0)).state[None]
            )
        if not (system.equations.is_linear and self._found):
            random = np.random.default_rng(0)
            tries = int(np.clip(2e4 / max(size, 1), 20, min(150 * size, 1000) + 20))
            guesses = chain([self._guesses(tries, random)], self._between(tries // 2, random))
            done = 0
            with progress("Searching for steady states") as report:
                for rows in guesses:
                    for first in range(0, len(rows), self._batch):
                        roots = self._newton(rows[first : first + self._batch])
                        self._keep(roots)
                        done += len(roots)
                        report(min(done / (1.5 * tries), 1.0))
        states = np.array(self._found).reshape(len(self._found), size)
        # Rounded, so that states which share an amount are ordered by the next.
        return states[np.lexsort(states.T[::-1].astype(np.float32))] if size else states

    def _guesses(self, count: int, random: np.random.Generator) -> Floats:
        """A level common to all species, a scatter about it, and now and then absent species."""
        known = np.array([self._system.start, *self._found])
        most = max(known.max(initial=0.0), self._least)
        shape = count, self._system.size
        # Densest near the known amounts, and reaching 1e-6 and 1e14 times them.
        spread = 2 + 3 * np.sinh(np.linspace(-2.4, 3.0, count))
        levels = np.log(self._least * most) / 2 + spread[:, None]
        if self._found and self._found[0].any():
            # Half the guesses keep the proportions of a state that is known.
            levels[::2] = np.linspace(-3, 3, len(levels[::2]))[:, None]
            levels = levels + np.outer(
                np.arange(count) % 2 == 0, np.log(known[1] + self._least * 1e-3)
            )
        guesses = np.exp(levels + random.normal(size=shape) * random.uniform(0, 4, (count, 1)))
        guesses[::3] *= random.random(guesses[::3].shape) < random.random((len(guesses[::3]), 1))
        return np.vstack([self._system.start, np.zeros(shape[1]), guesses])

    def _between(self, tries: int, random: np.random.Generator) -> Iterator[Floats]:
        """Saddles lie between stable states, and new roots are often close to known ones."""
        count, idle = tries // _IDLE_ROUNDS + 1, 0
        for _ in range(_MOST_ROUNDS if self._found else 0):
            known = len(self._found)
            first, second = np.array(self._found)[random.integers(known, size=(2, count))]
            blend = first + random.random((count, 1)) * (second - first)
            scatter = 10 ** random.uniform(-3, 0.3, (count, 1)) * random.normal(size=blend.shape)
            yield blend * np.exp(scatter)
            idle = idle + 1 if len(self._found) == known else 0
            if idle == _IDLE_ROUNDS:
                return

    def _newton(self, guesses: Floats) -> Floats:
        """The root that each row leads to, or NaN."""
        states, steps, going = guesses.copy(), np.zeros(guesses.shape), np.arange(len(guesses))
        for _ in range(_ITERATIONS):
            state = states[going]
            step = self.balance.correction(state)
            is_lost = ~np.isfinite(step).all(1)
            if is_lost.any():
                horizon = 1e6 * quickest(self._system, state[is_lost])[:, None]
                step[is_lost] = self.balance.correction(state[is_lost], horizon)
            steps[going] = step
            moves = np.isfinite(step).all(1) & (np.abs(step) > 1e-13 * state).any(1)
            moved = np.maximum(state + step, _LEAST_SHARE * state)
            moved[moved < 1e-20 * self._least] = 0.0
            # What is held at zero against its step would stay so.
            moves &= (np.abs(moved - state) > 1e-13 * state).any(1)
            going = going[moves]
            states[going] = moved[moves]
            if not going.size:
                break
        # Amounts that are only tending to zero are tried at zero first.
        vanishing = ~(np.abs(steps) < 0.01 * states) | (states < self.balance.rounding(states))
        rounded = np.where(vanishing, 0.0, states)
        states[~self._are_roots(states)] = np.nan
        return np.where(self._are_roots(rounded)[:, None], rounded, states)

    def _are_roots(self, states: Floats) -> Any:
        """Whether the rates cancel, to within what rounding in the amounts could leave."""
        system, balance = self._system, self.balance
        shifts = np.abs(system.jacobian(states, 0.0)) @ states[..., None]
        gross = np.abs(self._gross(states, 0.0)) + shifts[..., 0]
        drift = np.abs(states @ balance.laws.T - balance.totals)
        cancel = np.isfinite(gross) & (np.abs(system.derivative(states, 0.0)) <= 1e-10 * gross)
        return cancel.all(1) & (drift <= 1e-9 * np.abs(balance.laws) @ system.start).all(1)

    def leading(self, state: Floats) -> complex:
        """At a double root the real part changes sign within the root's own error, and is 0."""
        below, at, above = (
            self.balance.linearised(state * share).leading() for share in (1 - 1e-7, 1, 1 + 1e-7)
        )
        return complex(0.0, at.imag) if below.real * above.real < 0 else at

    def are_on_lines(self, states: Floats) -> NDArray[np.bool_]:
        """Whether another root lies just beside each, in a direction with no restoring force."""
        steps = np.array([self._free_step(state) for state in states]).reshape(states.shape)
        are_on, rows = np.zeros(len(states), np.bool_), np.flatnonzero(steps.any(1))
        for sign in (1, -1) if rows.size else ():
            others = self._newton(np.maximum(states[rows] + sign * steps[rows], 0.0))
            are_on[rows] |= np.isfinite(others).all(1) & ~self._are_same(states[rows], others)
        return are_on

    def _free_step(self, state: Floats) -> Floats:
        """A short step in such a direction, or 0."""
        linear = self.balance.linearised(state)
        _, strengths, directions = np.linalg.svd(linear.jacobian)
        if not linear.free.size or strengths[-1] > 1e-11 * strengths[0]:
            return np.zeros(len(state))
        direction = linear.link @ directions[-1]
        direction[np.abs(direction) <= 1e-9] = 0.0
        return 1e-3 * max(state.max(), self._least) * direction

    def _is_out_of_range(self, state: Floats) -> bool:
        """Far out, a rate such as exp(-x) is 0 only in floating point."""
        done: dict[Expr, float] = {}
        values = self._system.values_at(state, 0.0)
        for coefficient in self._system.equations.coefficients:
            evaluate(coefficient, values, done)
        return any(np.isinf(y) or (node.op == "exp" and y == 0) for node, y in done.items())

    def _are_same(self, first: Floats, second: Floats) -> Any:
        return (np.abs(first - second) <= _SAME * (first + second) + 1e-15 * self._least).all(-1)

    def _keep(self, states: Floats) -> None:
        states, fresh = states[np.isfinite(states).all(1)], []
        for known in self._found:
            states = states[~self._are_same(states, known)]
        while len(states):
            fresh.append(states[0])
            states = states[1:][~self._are_same(states[1:], states[0])]
        for state, is_on_line in zip(
            fresh, self.are_on_lines(np.array(fresh)) if fresh else (), strict=True
        ):
            if is_on_line and (self._has_line or self._is_out_of_range(state)):
                continue
            self._has_line |= is_on_line
            self._found.append(state)
