import math

import pytest

from rxnlang.support.budget import Budget

LIMIT, TRIAL = 1e12, 1e8
# The time that some work reaches.
PACES = {
    "steady": lambda work: work / 1e6,
    "exponential growth": lambda work: math.log1p(work),
    "quadratic growth": lambda work: work ** (1 / 3),
    "blow-up": lambda work: 1 - 1 / (1 + work) ** 0.2,
}


def stopped_at(reached, end, limit=LIMIT):
    budget, work = Budget(limit, TRIAL), 1e5
    while reached(work) < end and work < 1e15:
        if budget.is_hopeless(work, reached(work), end):
            return work
        work *= 1.05
    return None


@pytest.mark.parametrize("pace", PACES)
def test_a_job_beyond_the_limit_is_stopped_just_after_its_trial(pace):
    assert TRIAL <= stopped_at(PACES[pace], PACES[pace](3 * LIMIT)) < 1.2 * TRIAL


@pytest.mark.parametrize("pace", PACES)
def test_a_job_within_the_limit_goes_on(pace):
    assert stopped_at(PACES[pace], PACES[pace](LIMIT / 3)) is None


def test_a_rush_that_is_wearing_off_goes_on():
    def decay(work):
        return -math.log1p(-work / 1e10) if work < 1e10 else math.inf

    assert stopped_at(decay, 1e9) is None


@pytest.mark.parametrize("when", [0.1, 0.5, 1, 1.7, 30])
def test_one_rise_in_pace_is_no_blow_up(when):
    def slowed(work):
        return min(work, when * TRIAL) + max(0, work - when * TRIAL) / 100

    assert stopped_at(slowed, slowed(LIMIT / 3)) is None


def test_a_job_that_stands_still_is_stopped():
    assert stopped_at(lambda work: min(work, 1e6), 2e6) < 1.2 * TRIAL


def test_a_limit_below_the_trial_holds_and_an_infinite_one_never_stops():
    assert 1e6 < stopped_at(PACES["steady"], 100, limit=1e6) < 1.1e6
    assert stopped_at(PACES["blow-up"], 2, limit=math.inf) is None
