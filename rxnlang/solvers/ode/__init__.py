"""The rate equations: the mean behaviour of a network, where counts are large."""

from rxnlang.solvers.ode.api import ode
from rxnlang.solvers.ode.steady.relax import settle
from rxnlang.solvers.ode.trajectory import integrate

__all__ = ["integrate", "ode", "settle"]
