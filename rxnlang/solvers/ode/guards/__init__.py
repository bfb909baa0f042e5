"""Checks on the steps, each for the few models whose formulas call for it."""

from rxnlang.solvers.ode.guards.observer import StepObserver
from rxnlang.solvers.ode.guards.peaks import Peaks
from rxnlang.solvers.ode.guards.signs import Signs
from rxnlang.solvers.ode.guards.sliding import SlidingGuard
from rxnlang.solvers.ode.guards.soft_roots import SoftRoots
from rxnlang.solvers.ode.guards.thresholds import UndecidedEvents
from rxnlang.solvers.ode.guards.underflow import Underflow

# Each sees only the steps that those before it have kept.
GUARDS: tuple[type[StepObserver], ...] = (
    Peaks,
    Signs,
    SoftRoots,
    SlidingGuard,
    UndecidedEvents,
    Underflow,
)
