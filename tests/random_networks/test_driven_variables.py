"""A `var` that counts drive, and that drives them, held to SciPy along each recorded path.

Between two recorded events the counts are fixed, so the variable and the integral of the total
propensity obey an ODE. In an exact run, those integrals between firings are unit exponentials.
"""

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import solve_ivp

import rxnlang
from tests.random_networks.choices import Choices, seeds
from tests.support.distributions import assert_reals_follow

END, RUNS = 4.0, 6


@seeds(5)
def test_paths(seed):
    random = Choices(seed)
    c, k, level = random.number(0.1, 1e3), random.number(2, 6), random.number(1.2, 3)
    derivative_text, derivative = random.pick(
        (f"{c}*(x - v)", lambda t, v, x: c * (x - v)),
        (f"{c}*v*(1 + x - v)", lambda t, v, x: c * v * (1 + x - v)),
        ("0.3*v*x/(1 + x)", lambda t, v, x: 0.3 * v * x / (1 + x)),
        (f"x*sin(5*t)^2 - {c}*v^3", lambda t, v, x: x * np.sin(5 * t) ** 2 - c * v**3),
        ("if(x > 2, 1, -v)", lambda t, v, x: 1 if x > 2 else -v),
    )
    birth_text, birth = random.pick(
        ("mm(v, 1)", lambda v: v / (1 + v)),
        ("hillr(v, 2, 4)", lambda v: 16 / (16 + v**4)),
        ("exp(-v/3)", lambda v: np.exp(-v / 3)),
    )
    divides = random.maybe(0.6) and c < 20
    text = f"species x = 2; var v = 1; v' = {derivative_text}\n"
    text += f"x -> x+1 @ {k}*{birth_text}\nx -> x-1 @ x"
    print(text := text + f"\nwhen v >= {level}: v = v/2" * divides)
    method = random.pick("direct", "first_reaction")
    events = rxnlang.parse(text).trajectory(END, RUNS, seed=seed, method=method).to_dataframe()
    waits, spent = [], 0.0
    for run in range(RUNS):
        time, v, x = 0.0, 1.0, 2
        for row in [*events[events["run"] == run].itertuples(), None]:
            until = END if row is None else row.time
            piece = solve_ivp(
                lambda t, y, x=x: [derivative(t, y[0], x), k * birth(y[0]) + x],
                (time, until),
                [v, spent],
                "LSODA",
                rtol=1e-10,
                atol=1e-12,
            )
            assert not divides or piece.y[0].max() <= level * (1 + 1e-5)
            (v, spent), time = piece.y[:, -1], until
            if row is not None and row.reaction.startswith("event"):
                assert v == pytest.approx(level, rel=1e-5)
                v /= 2
            elif row is not None:
                # Waits have no memory, so what is left of one run carries over to the next.
                waits, spent = [*waits, spent], 0.0
            if row is not None:
                assert row.v == pytest.approx(v, rel=1e-5, abs=1e-9)
                v, x = row.v, row.x
    assert_reals_follow(waits, stats.expon)
