"""Births and deaths with thresholds and several peaks, against their closed forms in logs."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import rxnlang
from tests.random_networks.choices import Choices, seeds

COUNTS = np.arange(40_000.0)


class BirthDeath:
    """Its features lie at counts up to a few thousand, in a unit of time from 1e-5 to 1e5."""

    def __init__(self, seed):
        self.random = random = Choices(seed)
        x, unit, base = COUNTS, random.number(1e-5, 1e5), random.number(0.5, 200)
        low = round(base * random.number(1.2, 8)) + 3
        high, n = round(low * random.number(1.2, 4)), random.pick(2, 4, 8)
        gain = round(high * random.number(0.5, 3))
        birth, births = random.pick(
            ("0", 0 * x),
            (f"{gain}*hill(x, {low}, {n})", gain * x**n / (low**n + x**n)),
            (f"{gain}*(x >= {low})", gain * (x >= low)),
            (f"if(x >= {low} and x < {high}, {gain}, 0)", gain * ((x >= low) & (x < high))),
            (f"min({gain}, 3*max(0, x - {low}))", np.minimum(gain, 3 * np.maximum(0, x - low))),
            (f"{gain}*exp(-((x - {high})/{low})^2)", gain * np.exp(-(((x - high) / low) ** 2))),
            (f"2*x*max(0, 1 - x/{high})", 2 * x * np.maximum(0, 1 - x / high)),
            (f"{low}*floor(min(x, {high})/{low})", low * np.floor(np.minimum(x, high) / low)),
        )
        death, deaths = random.pick(
            ("x", x),
            ("x", x),
            (
                f"x*if(x > {low} and x < {high}, 0.01, 1)",
                x * np.where((x > low) & (x < high), 0.01, 1),
            ),
            (f"x*if(x == {high}, 1e-9, 1)", x * np.where(x == high, 1e-9, 1)),
            (f"x + x*(x - 1)/{high}", x + x * (x - 1) / high),
        )
        self.start, self.high = random.pick(0, round(base), high), high
        self.births, self.deaths = unit * (base + births), unit * deaths
        text = f"species x = {self.start}\nx -> x+1 @ {unit}*({base} + {birth})\n"
        print(text := text + f"x -> x-1 @ {unit}*({death})")
        self.model = rxnlang.parse(text)
        logs = np.append(0, np.cumsum(np.log(self.births[:-1] / self.deaths[1:])))
        self.logs = logs - logsumexp(logs)
        self.mean = np.exp(self.logs) @ x
        self.variance = np.exp(self.logs) @ (x - self.mean) ** 2

    def log_mean_time(self, target):
        """Of the passage from the start, as the sum of the mean times of its single steps."""
        if target > self.start:
            steps = np.logaddexp.accumulate(self.logs) - self.logs - np.log(self.births)
            return logsumexp(steps[self.start : target])
        above = np.logaddexp.accumulate(self.logs[::-1])[::-1]
        return logsumexp(
            (above - self.logs)[1:][target : self.start]
            - np.log(self.deaths[1:])[target : self.start]
        )


@seeds(16)
def test_steady_state(seed):
    case = BirthDeath(seed)
    found = case.model.cme()
    _, states, probabilities = found.support()
    table = np.bincount(states[:, 0], probabilities, COUNTS.size)
    assert abs(table - np.exp(case.logs)).sum() <= 2 * found.error.item() + 1e-9 <= 2.1e-6
    assert found.mean("x").item() == pytest.approx(case.mean, rel=1e-4)
    assert found.var("x").item() == pytest.approx(case.variance, rel=1e-3)


@seeds(12)
def test_likelihood_far_into_the_tails(seed):
    case = BirthDeath(seed)
    top = case.random.pick(case.mean + 3, case.high, 5)
    cells = [case.random.randint(0, round(top)) for _ in range(3)]
    found = case.model.log_likelihood(pd.DataFrame({"x": cells}))
    assert found == pytest.approx(case.logs[cells].sum(), abs=1e-4), cells


@seeds(16)
def test_mean_time_of_passage(seed):
    case = BirthDeath(seed)
    target = case.random.choice([n for n in (0, case.high // 2, case.high + 9) if n != case.start])
    found, exact = case.model.first_passage(f"x == {target}"), case.log_mean_time(target)
    assert found.item() == pytest.approx(1, abs=1e-6), target
    # Beyond about 1e190 firings the time may be given as infinite.
    assert min(np.log(found.mean_time.item()), 380) == pytest.approx(min(exact, 380), abs=1e-4), (
        target
    )


@seeds(6)
def test_a_density_holds_or_is_refused(seed):
    case = BirthDeath(seed)
    with suppress(rxnlang.UnsupportedError):
        found = case.model.fokker_planck()
        assert found.mean("x").item() == pytest.approx(case.mean, rel=0.101)
        assert found.var("x").item() == pytest.approx(case.variance, rel=0.101)
