"""Every non-negative fixed point that a search finds, with its stability."""

from contextlib import suppress

import numpy as np
import xarray as xr

from rxnlang.network.errors import SimulationError, UnsupportedError
from rxnlang.network.expressions import Expr
from rxnlang.network.names import free_name
from rxnlang.network.network import Network
from rxnlang.network.operations import evaluate
from rxnlang.results.provenance import provenance
from rxnlang.runtime.interpreter import Floats
from rxnlang.solvers.capabilities import require
from rxnlang.solvers.ode.equations import equations_of
from rxnlang.solvers.ode.fixed_points import Balance
from rxnlang.solvers.ode.integration import named_columns, start_scale
from rxnlang.solvers.ode.resting import come_to_rest, quickest
from rxnlang.solvers.ode.system import System
from rxnlang.solvers.progress import progress

MAX_SPECIES = 1500
_ITERATIONS = 80
# A step may shrink an amount by at most this factor, which keeps it positive.
_LEAST_SHARE = 1e-3
_SAME = 1e-5


def steady_states(network: Network) -> xr.Dataset:
    """The non-negative fixed points that share the start's conserved totals, along `state`.

    Newton's method runs from points spread over many orders of magnitude, and again from between
    the roots that it finds; no search can promise them all. `eigenvalue` is the real part of the
    leading eigenvalue and `frequency` its imaginary part. A line of fixed points is listed once,
    as not `isolated`.
    """
    require(network, "steady_states", steady=True)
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
        "isolated": np.array([not search.is_on_line(state) for state in states], np.bool_),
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

    def run(self) -> Floats:
        system, size = self._system, self._system.size
        with suppress(SimulationError):
            self._keep(come_to_rest(system.equations, system.values_at(system.start, 0.0)).state)
        if not (system.equations.is_linear and self._found):
            random = np.random.default_rng(0)
            tries = int(np.clip(2e4 / max(size, 1), 20, min(150 * size, 1000) + 20))
            with progress("Searching for steady states") as report:
                for done, guess in enumerate(self._guesses(tries, random)):
                    self._keep(self._newton(guess))
                    report(done / tries)
            self._search_between(tries, random)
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

    def _search_between(self, tries: int, random: np.random.Generator) -> None:
        """Saddles lie between stable states, and new roots are often close to known ones."""
        for _ in range(tries // 2 if self._found else 0):
            first, second = (self._found[k] for k in random.integers(len(self._found), size=2))
            blend = first + random.random() * (second - first)
            scatter = 10 ** random.uniform(-3, 0.3) * random.normal(size=len(blend))
            self._keep(self._newton(blend * np.exp(scatter)))

    def _newton(self, state: Floats) -> Floats | None:
        for _ in range(_ITERATIONS):
            step = self.balance.correction(state)
            if not np.isfinite(step).all():
                step = self.balance.correction(state, 1e6 * quickest(self._system, state))
            if not np.isfinite(step).all() or (np.abs(step) <= 1e-13 * state).all():
                break
            moved = np.maximum(state + step, _LEAST_SHARE * state)
            state = np.where(moved < 1e-20 * self._least, 0.0, moved)
        # Amounts that are only tending to zero are tried at zero first.
        vanishing = ~(np.abs(step) < 0.01 * state) | (state < self.balance.rounding(state))
        return next(filter(self._is_root, (np.where(vanishing, 0.0, state), state)), None)

    def _is_root(self, state: Floats) -> bool:
        """Whether the rates cancel, to within what rounding in the amounts could leave."""
        system, balance = self._system, self.balance
        gross = np.abs(self._gross(state, 0.0)) + np.abs(system.jacobian(state, 0.0)) @ state
        drift = np.abs(balance.laws @ state - balance.totals)
        return bool(
            np.isfinite(gross).all()
            and (np.abs(system.derivative(state, 0.0)) <= 1e-10 * gross).all()
            and (drift <= 1e-9 * np.abs(balance.laws) @ system.start).all()
        )

    def leading(self, state: Floats) -> complex:
        """At a double root the real part changes sign within the root's own error, and is 0."""
        below, at, above = (
            self.balance.linearised(state * share).leading() for share in (1 - 1e-7, 1, 1 + 1e-7)
        )
        return complex(0.0, at.imag) if below.real * above.real < 0 else at

    def is_on_line(self, state: Floats) -> bool:
        """Whether another root lies just beside it, along a direction with no restoring force."""
        linear = self.balance.linearised(state)
        if not linear.free.size:
            return False
        _, strengths, directions = np.linalg.svd(linear.jacobian)
        if strengths[-1] > 1e-11 * strengths[0]:
            return False
        direction = linear.link @ directions[-1]
        step = (
            1e-3 * max(state.max(), self._least) * np.where(np.abs(direction) > 1e-9, direction, 0)
        )
        nearby = (self._newton(np.maximum(state + sign * step, 0.0)) for sign in (1, -1))
        return any(other is not None and not self._is_same(state, other) for other in nearby)

    def _is_out_of_range(self, state: Floats) -> bool:
        """Far out, a rate such as exp(-x) is 0 only in floating point."""
        done: dict[Expr, float] = {}
        values = self._system.values_at(state, 0.0)
        for coefficient in self._system.equations.coefficients:
            evaluate(coefficient, values, done)
        return any(np.isinf(y) or (node.op == "exp" and y == 0) for node, y in done.items())

    def _is_same(self, first: Floats, second: Floats) -> bool:
        return bool(
            (np.abs(first - second) <= _SAME * (first + second) + 1e-15 * self._least).all()
        )

    def _keep(self, state: Floats | None) -> None:
        if state is None or any(self._is_same(state, known) for known in self._found):
            return
        if self.is_on_line(state):
            if self._has_line or self._is_out_of_range(state):
                return
            self._has_line = True
        self._found.append(state)
