"""Comparing, sweeping and fitting, built on the solvers."""
