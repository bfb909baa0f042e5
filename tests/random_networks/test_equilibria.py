"""Closed networks of reversible binding, with speeds over ten decades, in detailed balance.

At rest the counts are a product of Poissons, confined to the states that the start reaches, and the
ODE is at the minimum of the free energy (Anderson, Craciun and Kurtz 2010).
"""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import null_space
from scipy.special import logsumexp

import rxnlang
from tests.random_networks.choices import Choices, seeds


class Binding:
    def __init__(self, seed, largest):
        self.random = random = Choices(seed)
        masses = [1, 1, 2, *(random.randint(1, 3) for _ in range(random.randint(0, 3)))]
        self.names, size = [f"x{i}" for i in range(len(masses))], len(masses)
        sides = [*itertools.combinations(range(size), 1)]
        sides += itertools.combinations_with_replacement(range(size), 2)
        possible = [
            pair
            for pair in itertools.combinations(sides, 2)
            if sum(masses[i] for i in pair[0]) == sum(masses[i] for i in pair[1])
        ]
        pairs = random.sample(possible, min(len(possible), random.randint(1, 5)))
        self.balanced = np.array([random.number(largest / 1e3, largest) for _ in masses])
        self.starts = np.array([round(random.number(2, largest)) for _ in masses])
        self.steps = np.array(
            [np.bincount(b, None, size) - np.bincount(a, None, size) for a, b in pairs]
        )
        starts = (f"{x} = {n}" for x, n in zip(self.names, self.starts, strict=True))
        lines = [f"species {', '.join(starts)}"]
        for pair in pairs:
            flux = random.number(1e-5, 1e5)
            left, right = (" + ".join(self.names[i] for i in side) for side in pair)
            constants = (f"mass_action({flux / self.balanced[[*side]].prod()})" for side in pair)
            lines.append(f"{left} <-> {right} @ {', '.join(constants)}")
        print(*lines, sep="\n")
        self.model = rxnlang.parse("\n".join(lines))
        self.reactants = [np.bincount(side, None, size) for pair in pairs for side in pair]

    def distribution(self):
        """The states that the start reaches, and the logs of their probabilities at rest."""
        moves = [sign * step for step in self.steps for sign in (1, -1)]
        states, seen = [self.starts], {tuple(self.starts)}
        for state in states:
            for needed, move in zip(self.reactants, moves, strict=True):
                if (state >= needed).all() and tuple(state + move) not in seen:
                    seen.add(tuple(state + move))
                    states.append(state + move)
        logs = stats.poisson.logpmf(states, self.balanced).sum(1)
        return np.array(states), logs - logsumexp(logs)


@seeds(8)
def test_counts_at_rest(seed):
    case = Binding(seed, 4)
    (states, logs), found = case.distribution(), case.model.cme()
    for x, counts in zip(case.names, states.T, strict=True):
        table = found.marginal(x).values
        exact = np.bincount(counts, np.exp(logs), table.size)
        assert abs(np.pad(table, (0, exact.size - table.size)) - exact).sum() < 1e-6
    rows = case.random.choices(range(len(states)), k=3)
    cells = pd.DataFrame(states[rows], columns=case.names)
    assert case.model.log_likelihood(cells) == pytest.approx(logs[rows].sum(), abs=1e-4)


@seeds(8)
def test_amounts_at_rest(seed):
    case = Binding(seed, 1e6)
    totals = null_space(case.steps).T
    noise = case.model.lna()
    views = [case.model.ode().get, case.model.ode([1e16]).get, case.model.steady_states().get]
    for view in (*views, noise.mean):
        amounts = np.array([np.ravel(view(x)) for x in case.names]).T
        (rest,) = amounts[(amounts > 0).all(1)]
        assert totals @ rest == pytest.approx(totals @ case.starts, abs=1e-8 * case.starts.sum())
        assert case.steps @ np.log(rest / case.balanced) == pytest.approx(0, abs=1e-6)
    # The Poissons' covariance, given the conserved totals.
    held = totals * rest
    exact = np.diag(rest) - held.T @ np.linalg.solve(held @ totals.T, held)
    found = [noise.var(x).item() for x in case.names]
    assert found == pytest.approx(exact.diagonal(), rel=1e-4, abs=1e-9 * rest.max())
