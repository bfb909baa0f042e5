"""Stationary linear noise in closed form. Call it through `time_limit.within`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np
import sympy

from rxnlang.support.errors import UnsupportedError
from rxnlang.symbolic.closed_forms import (
    State,
    factored,
    is_no_count,
    linear_solution,
    loops,
    steady_states,
    tidy,
)
from rxnlang.symbolic.convert import Gradient, exact, require_printable

Entries = dict[tuple[int, int], sympy.Expr]


class Observed(NamedTuple):
    """A function of the counts, with its derivatives by all the species."""

    formula: sympy.Expr
    gradient: Gradient

    def reduced(self, laws: State) -> Observed:
        """In the independent species alone. The `laws` are linear in those."""
        formula, terms = self.formula.xreplace(laws), defaultdict(list)
        for key, derivative in self.gradient.items():
            law = laws.get(key, key)
            for other in law.free_symbols & formula.free_symbols:
                terms[other].append(derivative.xreplace(laws) * law.coeff(other))
        return Observed(formula, {key: sympy.Add(*parts) for key, parts in terms.items()})


class Dynamics(NamedTuple):
    """The drift and diffusion of the independent species, and the others' formulas in `laws`."""

    rates: State
    gradients: dict[sympy.Symbol, Gradient]
    diffusion: dict[tuple[sympy.Symbol, sympy.Symbol], sympy.Expr]
    laws: State
    positive: set[sympy.Symbol]
    values: dict[sympy.Symbol, float]

    def upstream_of(self, wanted: Sequence[sympy.Expr]) -> Dynamics:
        """Only the species that can affect these functions of the counts."""
        kept: set[sympy.Symbol] = set()
        pending = list(wanted)
        while pending:
            for key in (pending.pop().xreplace(self.laws).free_symbols & self.rates.keys()) - kept:
                kept.add(key)
                pending += [self.rates[key], self.diffusion.get((key, key), sympy.S.Zero)]
        dropped = self.rates.keys() - kept
        return self._replace(
            rates={
                key: rate.xreplace(self.laws) for key, rate in self.rates.items() if key in kept
            },
            diffusion={
                pair: value.xreplace(self.laws)
                for pair, value in self.diffusion.items()
                if kept >= {*pair}
            },
            laws={key: law for key, law in self.laws.items() if not law.free_symbols & dropped},
        )


def covariance(
    dynamics: Dynamics, wanted: Sequence[Observed], state: State | None
) -> sympy.ImmutableMatrix:
    """Of these functions of the counts. A variance is written as mean times Fano factor."""
    means, entries = _noise(dynamics, wanted, state)
    for i, mean in enumerate(means):
        if mean != 0:
            entries[i, i] = mean * _above_poisson(entries[i, i] / mean)
    result = sympy.ImmutableMatrix(len(means), len(means), lambda *pair: entries[_pair(pair)])
    require_printable(sympy.Tuple(*result), {})
    return result


def fano(dynamics: Dynamics, wanted: Observed, state: State | None) -> sympy.Expr:
    (mean,), entries = _noise(dynamics, [wanted], state)
    return _above_poisson(entries[0, 0] / mean)


def _noise(
    dynamics: Dynamics, wanted: Sequence[Observed], state: State | None
) -> tuple[list[sympy.Expr], Entries]:
    wanted = [observed.reduced(dynamics.laws) for observed in wanted]
    whole, dynamics = dynamics, dynamics.upstream_of([observed.formula for observed in wanted])
    laws, index = dynamics.laws, {key: i for i, key in enumerate(dynamics.rates)}

    def row(observed: Observed) -> dict[int, sympy.Expr]:
        return {
            index[key]: exact(value) for key, value in observed.gradient.items() if key in index
        }

    jacobian = {
        (i, j): derivative
        for key, i in index.items()
        for j, derivative in row(
            Observed(whole.rates[key], whole.gradients[key]).reduced(whole.laws)
        ).items()
    }
    if state is None:
        states = steady_states(dynamics.rates, laws, dynamics.positive)
        state = _the_stable_one(states, jacobian, dynamics)
    elif not _may_be_stable(state, jacobian, dynamics):
        raise UnsupportedError(
            "this steady state is not an isolated, stable one, so it has no stationary noise",
            "Choose another of symbolic.steady_states(), or use lna(times).",
        )
    diffusion = {
        (index[a], index[b]): value.xreplace(state) for (a, b), value in dynamics.diffusion.items()
    }
    at_rest = {pair: entry.xreplace(state) for pair, entry in jacobian.items()}
    solved = _covariances(len(index), at_rest, diffusion)
    weights = list(map(row, wanted))
    entries = {}
    for a, b in combinations_with_replacement(range(len(wanted)), 2):
        terms = [
            (weights[a][i] * weights[b][j]).xreplace(state) * solved[_pair((i, j))]
            for i, j in product(weights[a], weights[b])
            if solved[_pair((i, j))] != 0
        ]
        entries[a, b] = factored(sympy.Add(*terms)) if len(terms) > 1 else sympy.Add(*terms)
    return [tidy(exact(formula).xreplace(state)) for formula, _ in wanted], entries


def _the_stable_one(states: list[State], jacobian: Entries, dynamics: Dynamics) -> State:
    stable = [state for state in states if _may_be_stable(state, jacobian, dynamics)]
    if not stable:
        raise UnsupportedError(
            "the model has no isolated, stable steady state here, so it has no stationary noise",
            "Use lna(times) or moments(times) for the noise in time.",
        )
    if len(stable) > 1:
        raise UnsupportedError(
            f"the model has {len(stable)} steady states that may be stable, each with its noise",
            "Give a stable one of symbolic.steady_states() as state=.",
        )
    return stable[0]


def _may_be_stable(state: State, jacobian: Entries, dynamics: Dynamics) -> bool:
    """Decided at the parameters' values. Where some are missing, only the signs can tell."""
    if any(state[key] == key for key in dynamics.rates):
        return False
    known = {key: sympy.Dummy(positive=True) for key in dynamics.positive}
    known |= {key: exact(sympy.Float(value)) for key, value in dynamics.values.items()}
    if any(is_no_count(value, known) for value in state.values()):
        return False
    at_rest = {pair: entry.xreplace(state).xreplace(known) for pair, entry in jacobian.items()}
    size = len(dynamics.rates)
    for block in loops({i: {j for j in range(size) if (i, j) in at_rest} for i in range(size)}):
        matrix = sympy.Matrix([[at_rest.get((i, j), 0) for j in block] for i in block])
        if matrix.free_symbols:
            if tidy(matrix.trace()).is_nonnegative:
                return False
        else:
            rates = np.linalg.eigvals(np.array(matrix.evalf(30), complex))
            if rates.real.max() >= -1e-14 * abs(rates).max():
                return False
    return True


def _covariances(size: int, jacobian: Entries, diffusion: Entries) -> Entries:
    """The symmetric C with J C + C J' + D = 0, by block substitution as in Bartels and Stewart."""
    rows: list[dict[int, sympy.Expr]] = [{} for _ in range(size)]
    for (i, j), entry in jacobian.items():
        rows[i][j] = tidy(exact(entry))
    solved: Entries = {}
    blocks = loops({i: set(row) for i, row in enumerate(rows)})

    def rate(i: int, j: int) -> sympy.Expr:
        return sympy.Add(
            exact(diffusion.get((i, j), sympy.S.Zero)),
            *(entry * solved[_pair((k, j))] for k, entry in rows[i].items()),
            *(entry * solved[_pair((i, k))] for k, entry in rows[j].items()),
        )

    for first, second in combinations_with_replacement(blocks, 2):
        pairs = dict.fromkeys(map(_pair, product(first, second)), sympy.S.Zero)
        solved |= pairs
        if not any(rate(*pair) != 0 for pair in pairs):
            continue
        unknowns = {pair: sympy.Dummy() for pair in pairs}
        solved |= unknowns
        equations = [rate(*pair) for pair in pairs]
        values = linear_solution(equations, list(unknowns.values()))
        if values is None:
            raise NotImplementedError("the noise does not settle, as the Jacobian is singular")
        solved |= zip(unknowns, map(factored, values), strict=True)
    return solved


def _above_poisson(fano: sympy.Expr) -> sympy.Expr:
    """A Fano factor as 1 plus its excess, unless that is longer."""
    whole, split = factored(fano), 1 + factored(fano - 1)
    return split if sympy.count_ops(split) <= sympy.count_ops(whole) else whole


def _pair(indices: Iterable[int]) -> tuple[int, int]:
    i, j = sorted(indices)
    return i, j
