"""When a condition is first met, and whether it ever is."""

from rxnlang.solvers.first_passage.api import first_passage

__all__ = ["first_passage"]
