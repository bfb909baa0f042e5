"""The samplers: exact and approximate runs of a network."""

from rxnlang.solvers.simulation.runs import simulate
from rxnlang.solvers.simulation.streaming import simulate_to_netcdf
from rxnlang.solvers.simulation.summaries import statistics
from rxnlang.solvers.simulation.trajectories import trajectory

__all__ = ["simulate", "simulate_to_netcdf", "statistics", "trajectory"]
