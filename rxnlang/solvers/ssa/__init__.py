"""The samplers: exact and approximate runs of a network."""

from rxnlang.solvers.ssa.api import simulate
from rxnlang.solvers.ssa.ensemble_statistics import statistics
from rxnlang.solvers.ssa.streaming import simulate_to_netcdf
from rxnlang.solvers.ssa.trajectories import trajectory

__all__ = ["simulate", "simulate_to_netcdf", "statistics", "trajectory"]
