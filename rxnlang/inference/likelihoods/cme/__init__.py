"""The exact likelihood of counts in independent cells, from the master equation on a box.

`readout` turns the probabilities of states into those of what was counted, `evaluation` does that
at one resolution, `refinement` finds a resolution, and `objective` offers them to a fit.
"""

from rxnlang.inference.likelihoods.cme.evaluation import Experiment
from rxnlang.inference.likelihoods.cme.objective import CmeObjective, exact_value
from rxnlang.inference.likelihoods.cme.readout import Capture

__all__ = ["Capture", "CmeObjective", "Experiment", "exact_value"]
