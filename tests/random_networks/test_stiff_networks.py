"""Conversions with constants over ten decades, against matrix exponentials in 50 digits.

Each molecule moves on its own, so the counts are multinomial from the start, plus Poisson from
the source (Jahnke and Huisinga 2007).
"""

import itertools

import mpmath
import numpy as np
import pytest

import rxnlang
from tests.random_networks.choices import Choices, seeds


class Conversions:
    def __init__(self, seed, largest):
        self.random = random = Choices(seed)
        self.names = list("ABCDE")[: random.randint(2, 5 if largest > 100 else 3)]
        pairs = list(itertools.pairwise([*self.names, "0"]))
        others = [pair for pair in itertools.permutations(self.names, 2) if pair not in pairs]
        pairs += random.sample(others, random.randint(0, min(4, len(others))))
        self.constants = {pair: random.number(1e-5, 1e5) for pair in pairs}
        self.starts = [round(random.pick(0, 1) * random.number(1, largest)) for _ in self.names]
        self.starts[0] += 1
        self.source = random.pick(0, random.number(1e-5, 1e5)) if largest > 100 else 0
        self.times = sorted(random.number(1e-5, 1e5) for _ in range(3))
        self.times = list(dict.fromkeys(self.times))

    def as_species(self):
        starts = ", ".join(f"{x} = {n}" for x, n in zip(self.names, self.starts, strict=True))
        reactions = (f"{x} -> {y} @ {c}*{x}" for (x, y), c in self.constants.items())
        return _parsed(f"species {starts}", f"0 -> A @ {self.source}", *reactions)

    def as_variables(self):
        lines = []
        for name, start in zip(self.names, self.starts, strict=True):
            terms = [f"+ {c}*{x}" for (x, y), c in self.constants.items() if y == name]
            terms += [f"- {c}*{x}" for (x, _), c in self.constants.items() if x == name]
            lines.append(
                f"var {name} = {start}; {name}' = {self.source * (name == 'A')} {' '.join(terms)}"
            )
        return _parsed(*lines)

    def exact(self, time):
        """The means and the covariance matrix. The last coordinate is the source's constant 1."""
        with mpmath.workdps(50):
            size = len(self.names)
            rates = mpmath.zeros(size + 1)
            rates[0, size] = self.source
            for (x, y), constant in self.constants.items():
                rates[self.names.index(x), self.names.index(x)] -= constant
                if y != "0":
                    rates[self.names.index(y), self.names.index(x)] += constant
            moved = np.array(mpmath.expm(rates * time).tolist())[:size]
            means = moved @ [*self.starts, 1]
            covariance = np.diag(means) - (moved[:, :size] * self.starts) @ moved[:, :size].T
            return means.astype(float), covariance.astype(float)


def _parsed(*lines):
    print(*lines, sep="\n")
    return rxnlang.parse("\n".join(lines))


def assert_exact(case, result, time, tolerance, floor):
    means, covariance = case.exact(time)
    at = {} if time > 1e20 else {"time": time}
    for x, mean, variance in zip(case.names, means, covariance.diagonal(), strict=True):
        assert result.mean(x).sel(at).item() == pytest.approx(mean, rel=tolerance, abs=floor), at
        assert result.var(x).sel(at).item() == pytest.approx(variance, rel=tolerance, abs=floor), at


def assert_same_course(case, result, tolerance):
    print(case.times)
    exact = np.array([case.exact(time)[0] for time in case.times]).T
    for x, course in zip(case.names, exact, strict=True):
        assert result[x].values.ravel() == pytest.approx(course, rel=tolerance, abs=1e-9), x


@seeds(8)
def test_rate_equations(seed):
    case = Conversions(seed, 1e9)
    model = case.as_variables() if seed % 2 else case.as_species()
    assert_same_course(case, model.ode(case.times), 1e-6)
    rest = model.ode()
    assert [rest[x].item() for x in case.names] == pytest.approx(
        case.exact(1e40)[0], rel=1e-6, abs=1e-9
    )


@seeds(6)
def test_variables_in_a_run(seed):
    case = Conversions(seed, 1e9)
    assert_same_course(case, case.as_variables().simulate(case.times), 1e-4)


@seeds(6)
def test_linear_noise_and_moments(seed):
    case = Conversions(seed, 1e4)
    model = case.as_species()
    for solve in (model.lna, model.moments):
        result = solve(case.times)
        for time in case.times:
            assert_exact(case, result, time, 1e-4, 1e-6)
        assert_exact(case, solve(), 1e40, 1e-4, 1e-6)


@seeds(6)
def test_master_equation(seed):
    case = Conversions(seed, 8)
    result = case.as_species().cme(case.times)
    for time in case.times:
        assert_exact(case, result, time, 1e-4, 1e-5)
