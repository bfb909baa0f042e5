"""Everything that happens to a run but the firing of plain channels, for every engine.

An engine fires the pending CHOICE at time NEXT, and proposes the one after. When that lies at or
past STOP or is not plain, or when the state needs a look (NEXT is NaN), it calls `serve`. Outputs
never touch the pending firing or the random stream, so a path does not depend on them. Dropping a
pending firing at a pause is exact, because waiting times have no memory.
"""

import math

import numpy as np

from rxnlang.network.parts import INSTANT
from rxnlang.runtime.channels import (
    apply_changes,
    counts_are_valid,
    run_random_block,
)
from rxnlang.runtime.compiling import helper, inlined, kernel
from rxnlang.runtime.events import check_schedule, fire_events
from rxnlang.runtime.interpreter import Floats
from rxnlang.runtime.layout import (
    BAD_COUNT,
    BAD_RATE,
    BAD_START,
    BAD_VARIABLE,
    CHANGED,
    CHOICE,
    CLOCK,
    CONSTANTS,
    END_RUN,
    EVENT,
    FINISHED,
    FIRED,
    FIRST_COUNT,
    FROM,
    HALTED,
    MISSES,
    NEW_RUN,
    NEXT,
    NEXT_RUN,
    OUTPUT,
    PAUSE,
    RUN,
    RUNNING,
    START,
    STEP_FROM,
    STEP_TO,
    STEP_WIDTH,
    STOP,
    TO,
    UNBOUNDED,
    VALID,
    WATCH,
    WIDTH,
    Job,
    Plan,
    has_block,
    run_block,
)
from rxnlang.runtime.random import start_stream, uniform
from rxnlang.runtime.recording import log_change, record_until
from rxnlang.runtime.variables import drop_cubics, fit_cubics, least_width, move_to
from rxnlang.runtime.windows import open_window

# After this many thinned candidates the window no longer suits the state.
_MAX_MISSES = 8
_MAX_SKIPPED_INSTANTS = 1000


@inlined
def serve_and_refill(plan: Plan, job: Job, r: Floats) -> int:
    """`serve`, then start the job's next run if this one is over. A RUN of -1 is no run."""
    status = serve(plan, job, r) if r[RUN] >= 0.0 else FINISHED
    while status == FINISHED and job.cursor[NEXT_RUN] < job.cursor[END_RUN]:
        job.cursor[NEXT_RUN] += 1
        status = begin(plan, job, r, job.cursor[NEXT_RUN] - 1)
    return status


@inlined
def begin(plan: Plan, job: Job, r: Floats, run: int) -> int:
    """Start a run in these registers. It may be FINISHED at once."""
    return _attend(plan, job, r, run)


@inlined
def serve(plan: Plan, job: Job, r: Floats) -> int:
    """Record what is due, and leave the run ready for its engine, FINISHED or at fault."""
    following = r[NEXT]
    # Nearly every call is for outputs alone, and must cost no more than a few firings.
    if following == following:
        if record_until(plan, job, r, min(following, r[PAUSE]), False):
            if not plan.has_windows:
                return FINISHED
        elif following < r[PAUSE] and r[CHOICE] < plan.plain:
            _set_stop(job, r)
            return RUNNING
    return _attend(plan, job, r, np.int64(-1))


@inlined
def _set_stop(job: Job, r: Floats) -> None:
    output = job.times[np.uint64(int(r[OUTPUT]))]
    r[STOP] = min(output, r[PAUSE]) if output * (1.0 + INSTANT) < r[EVENT] else r[PAUSE]


@kernel(no_cpython_wrapper=True)
def _attend(plan: Plan, job: Job, r: Floats, new_run: int) -> int:
    time, must_resume = 0.0, True
    if new_run >= 0:
        status = _load_start(plan, job, r, new_run)
    elif r[OUTPUT] == job.times.size:
        # A rate may have gone negative in the last window without any candidate showing it.
        move_to(plan, r, max(r[CLOCK], job.times[-1] * (1.0 - 1e-9)))
        return FINISHED if run_block(plan, VALID, r) else BAD_RATE
    else:
        time = r[CLOCK] if r[NEXT] != r[NEXT] else min(r[NEXT], r[PAUSE])
        move_to(plan, r, time)
        if r[NEXT] != r[NEXT]:
            status = _check_state(plan, r)
        elif time == r[PAUSE]:
            status = RUNNING
        else:
            status = _fire_special(plan, job, r, time)
            must_resume = r[MISSES] > _MAX_MISSES
    r[CLOCK] = time
    if status == RUNNING and must_resume:
        status = _resume(plan, job, r, time)
    if status == HALTED:
        job.stop_times[int(r[RUN]) - job.first_run] = r[CLOCK]
        record_until(plan, job, r, r[CLOCK], True)
        return FINISHED
    if status == RUNNING:
        r[NEXT], r[CHOICE] = r[CLOCK], NEW_RUN if new_run >= 0 else CHANGED
        _set_stop(job, r)
    return status


@helper
def _load_start(plan: Plan, job: Job, r: Floats, run: int) -> int:
    for slot in range(job.template.size):
        r[slot] = job.template[slot]
    r[RUN], r[WIDTH], r[STEP_WIDTH] = run, 1.0, 1.0
    start_stream(r, job.seed, run)
    for column in range(job.swept_slots.size):
        r[job.swept_slots[column]] = job.swept[run // job.runs_per_point, column]
    if not run_random_block(plan, START, r):
        return BAD_START
    if job.start_cumulative.size:
        target, low, high = uniform(r), 0, job.start_cumulative.size - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (
                (low, middle) if target < job.start_cumulative[middle] else (middle + 1, high)
            )
        for species in range(job.start_states.shape[1]):
            r[FIRST_COUNT + species] = job.start_states[low, species]
    for variable in range(job.drawn_slots.size):
        job.drawn[variable, run - job.first_run] = r[job.drawn_slots[variable]]
    run_block(plan, CONSTANTS, r)
    return check_schedule(plan, r)


@helper
def _check_state(plan: Plan, r: Floats) -> int:
    """Find why the engine asked: a bad count or rate, or else a condition or a spoilt window."""
    if not counts_are_valid(plan, r):
        return BAD_COUNT
    if has_block(plan, WATCH) and run_block(plan, WATCH, r):
        return RUNNING
    # A window that this very state has passed cannot be to blame.
    spoilt_window = plan.has_windows and r[CLOCK] > r[FROM]
    return RUNNING if spoilt_window and run_block(plan, VALID, r) else BAD_RATE


@helper
def _fire_special(plan: Plan, job: Job, r: Floats, time: float) -> int:
    """Fire a channel that is thinned, draws its amounts, or changes the slope of a variable."""
    channel = plan.channels[int(r[CHOICE])]
    r[FIRED] = r[CHOICE]
    if channel["chance"]:
        chance = run_block(plan, channel["chance"], r)
        if chance != chance:
            return BAD_RATE
        r[MISSES] += 1.0
        if uniform(r) >= chance:
            return RUNNING
    run_random_block(plan, channel["amounts"], r)
    if not apply_changes(plan, channel, r):
        return BAD_COUNT
    if job.log.size:
        log_change(plan, job, r, time, channel["reaction"])
    if channel["moves_slopes"]:
        drop_cubics(r)
        r[MISSES] = math.inf
    return RUNNING


@helper
def _resume(plan: Plan, job: Job, r: Floats, time: float) -> int:
    """Fire the events that are due, and find the next pause. CLOCK may gain an instant."""
    for _ in range(_MAX_SKIPPED_INSTANTS):
        r[CLOCK] = time
        status = fire_events(plan, job, r, time)
        r[PAUSE] = r[EVENT]
        if status != RUNNING or not plan.has_windows:
            return status
        cubics_are_spent = time >= r[STEP_TO] or r[STEP_TO] == r[STEP_FROM]
        if plan.variables.size and cubics_are_spent and not fit_cubics(plan, r, time):
            return BAD_VARIABLE
        if open_window(plan, r, time):
            r[PAUSE] = r[TO]
            return RUNNING
        if not run_block(plan, VALID, r):
            return BAD_RATE
        if record_until(plan, job, r, time, False):
            return FINISHED
        time += least_width(time)
        move_to(plan, r, time)
    return UNBOUNDED
