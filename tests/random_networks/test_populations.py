"""Ecological and epidemic models, whose amounts span many decades, against SciPy on their logs.

Each model is written as reactions, and again as growth rates per head in terms of the logs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from numpy import exp
from scipy.integrate import solve_ivp
from scipy.optimize import root

import rxnlang
from tests.random_networks.choices import Choices, seeds


class Population(NamedTuple):
    """`growth(u, ...)` takes the parameter that events change, and the log of each amount."""

    starts: dict
    reactions: str
    growth: Callable
    end: float


def epidemic(random):
    size, r0, g = round(random.number(1e3, 1e9)), random.number(1.2, 18), random.number(0.05, 0.5)
    mu, s = random.number(3e-5, 1e-2), random.number(0.05, 2)
    return Population(
        {"S": size, "E": 1, "I": random.pick(1, 10)},
        f"""0 <-> S @ {mu}*{size}, {mu}*S; S + I -> E + I @ u*{r0}*{g}*S*I/{size}
        E -> I @ {s}*E; E -> 0 @ {mu}*E; I -> 0 @ {g}*I""",
        lambda u, x, e, i: [
            mu * size * exp(-x) - mu - u * r0 * g * exp(i) / size,
            u * r0 * g * exp(x + i - e) / size - s - mu,
            s * exp(e - i) - g,
        ],
        random.number(300, 5000),
    )


def predation(random):
    capacity, r, d = round(random.number(1e2, 1e8)), random.number(0.5, 3), random.number(0.05, 0.5)
    half = round(capacity * random.number(0.03, 1))
    return Population(
        {"N": capacity // 2, "P": random.pick(1, half)},
        f"""N -> 2 N @ {r}*N; N -> 0 @ {r}*N^2/{capacity}
        N + P -> 2 P @ u*P*mm(N, {half}); P -> 0 @ {d}*P""",
        lambda u, n, p: [
            r - r * exp(n) / capacity - u * exp(p) / (half + exp(n)),
            u * exp(n) / (half + exp(n)) - d,
        ],
        random.number(50, 400),
    )


def infection(random):
    beta, burst, clearance = (
        random.number(2e-8, 2e-7),
        random.number(1e3, 1e4),
        random.number(3, 30),
    )
    return Population(
        {"T": 1_000_000, "I": 1, "V": random.pick(1, 1000)},
        f"""0 <-> T @ 1e4, 0.01*T; T + V -> I + V @ u*{beta}*T*V
        I -> 0 @ 0.7*I; I -> I + V @ {burst}*I; V -> 0 @ {clearance}*V""",
        lambda u, t, i, v: [
            1e4 * exp(-t) - 0.01 - u * beta * exp(v),
            u * beta * exp(t + v - i) - 0.7,
            burst * exp(i - v) - clearance,
        ],
        random.number(100, 1500),
    )


def competition(random):
    """Each of three species is worst harmed by the next, so they may take turns for ever."""
    size, a, b = round(random.number(1e2, 1e9)), random.number(0.2, 0.9), random.number(0.8, 2)
    return Population(
        {"x[0]": size // 2, "x[1]": size // 7, "x[2]": 3},
        f"""x[i] -> 2 x[i] @ u*x[i] for i in 0..2
        x[i] -> 0 @ x[i]*(x[i] + {a}*x[mod(i+1, 3)] + {b}*x[mod(i+2, 3)])/{size} for i in 0..2""",
        lambda u, *x: u - (exp(x) + a * exp(np.roll(x, -1)) + b * exp(np.roll(x, -2))) / size,
        random.number(50, 1000),
    )


def resistance(random):
    size, kill, rate = (
        round(random.number(1e6, 1e12)),
        random.number(0.1, 3),
        random.number(1e-12, 1e-5),
    )
    return Population(
        {"S": size // 100, "R": 1},
        f"""S -> 2 S @ u*S; S -> 0 @ S*(S + R)/{size} + {kill}*(1 - u)*S; S -> R @ {rate}*S
        R -> 2 R @ 0.5*R; R -> 0 @ R*(S + R)/{size}""",
        lambda u, s, r: [
            u - (exp(s) + exp(r)) / size - kill * (1 - u) - rate,
            0.5 - (exp(s) + exp(r)) / size + rate * exp(s - r),
        ],
        random.number(100, 1500),
    )


class Treated:
    """A population whose `u` falls from 1, at a time or at a threshold, and perhaps comes back."""

    def __init__(self, seed):
        self.random = random = Choices(seed)
        kinds = [epidemic, predation, infection, competition, resistance]
        self.population = population = kinds[seed % len(kinds)](random)
        self.names, end = list(population.starts), population.end
        self.times = np.linspace(0, end, 9)[1:]
        self.low, self.kind = random.number(0.01, 0.6), random.pick(None, "at", "once", "when")
        self.on, self.off = (
            round(end * random.uniform(0.1, 0.3)),
            round(end * random.uniform(0.4, 0.7)),
        )
        last = self.names[-1]
        self.level = population.starts[last] * random.number(20, 200)
        fall = f"{last} > {self.level}: u = {self.low}"
        events = {
            None: "",
            "at": f"at {self.on}: u = {self.low}; at {self.off}: u = 1",
            "once": f"once {fall}; at {self.off}: u = 1",
            "when": f"when {fall}; when {last} < {self.level}/10: u = 1",
        }
        starts = ", ".join(f"{x} = {n}" for x, n in population.starts.items())
        print(text := f"param u = 1; species {starts}\n{population.reactions}\n{events[self.kind]}")
        print(self.times)
        self.model = rxnlang.parse(text)

    def logs(self, times, tolerance):
        state, time, u, is_armed = np.log(list(self.population.starts.values())), 0.0, 1.0, True
        settings = {"at": {self.on: self.low, self.off: 1}, "once": {self.off: 1}}.get(
            self.kind, {}
        )
        found = []
        for stop in sorted({*times, *settings}):
            while time < stop:
                level = np.log(self.level if u == 1 else self.level / 10)

                def crossing(_, y, level=level):
                    return y[-1] - level

                crossing.terminal, crossing.direction = True, 1 if u == 1 else -1
                watched = self.kind == "when" or (self.kind == "once" and is_armed)
                with np.errstate(over="ignore"):
                    piece = solve_ivp(
                        lambda _, y, u=u: self.population.growth(u, *y),
                        (time, stop),
                        state,
                        "LSODA",
                        events=crossing if watched else None,
                        rtol=1e-13,
                        atol=tolerance,
                    )
                assert piece.success
                time, state = piece.t[-1], piece.y[:, -1]
                if piece.status == 1:
                    u, is_armed = self.low if u == 1 else 1.0, False
            u = settings.get(stop, u)
            found += [state] if stop in times else []
        return np.array(found)


def assert_same_logs(found, exact, allowed):
    """Below the least float, an amount may be given as 0."""
    found = np.log(np.maximum(found, 1e-290))
    assert (abs(found - np.maximum(exact, np.log(1e-290))) <= allowed).all(), (found, exact)


@seeds(10)
def test_rate_equations(seed):
    case = Treated(seed)
    exact, rough = (case.logs(case.times, tolerance) for tolerance in (1e-12, 1e-9))
    # A course that magnifies SciPy's errors magnifies ours too.
    allowed = 1e-4 + 100 * abs(exact - rough).max(1, keepdims=True) + 1e-6 * abs(exact)
    found = case.model.ode(case.times)
    assert_same_logs(np.array([found[x] for x in case.names]).T, exact, allowed)


@seeds(5)
def test_steady_states(seed):
    """The points that are said to be at rest are, and their stability is SciPy's."""
    case = Treated(seed)
    population = case.population
    starts = ", ".join(f"{x} = {n}" for x, n in population.starts.items())
    model = rxnlang.parse(f"param u = 1; species {starts}\n{population.reactions}")
    found = model.steady_states()
    points = np.array([found[x] for x in case.names]).T
    inner = (points > 0).all(1)
    for point, stable in zip(points[inner], found["stable"].values[inner], strict=True):
        logs = np.log(point)
        assert population.growth(1, *logs) == pytest.approx(0 * logs, abs=1e-7)
        shifts = 1e-5 * np.eye(logs.size)
        nudged = [
            [population.growth(1, *(logs + sign * row)) for row in shifts] for sign in (1, -1)
        ]
        leading = np.linalg.eigvals(np.subtract(*nudged) / 2e-5).real.max()
        assert stable == (leading < 0) or abs(leading) < 1e-7
        if leading < -1e-7:
            rest = model.ode()
            assert [rest[x].item() for x in case.names] == pytest.approx(point, rel=1e-6)
    # Where SciPy finds a point with every species present, the search must have found it too.
    guess = case.logs([population.end], 1e-6)[0].clip(0)
    with np.errstate(all="ignore"):
        solution = root(lambda logs: population.growth(1, *logs), guess, tol=1e-12)
    if abs(solution.fun).max() < 1e-13 and solution.x.min() > -10:
        assert np.isclose(points, exp(solution.x), rtol=1e-4, atol=0).all(1).any()
