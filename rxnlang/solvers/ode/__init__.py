"""The rate equations: the mean behaviour of a network, where counts are large."""

from rxnlang.solvers.ode.integration import integrate
from rxnlang.solvers.ode.resting import settle
from rxnlang.solvers.ode.solver import ode

__all__ = ["integrate", "ode", "settle"]
