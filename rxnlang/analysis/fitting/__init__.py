"""The exact likelihood of single-cell counts, and the parameters that maximise it.

`data` gives `cells`. `dynamics` becomes a `lattice` of states, a `course` carries probability over
it, and a `readout` turns that into the `likelihood`, which `search` climbs.
"""

from rxnlang.analysis.fitting.result import Fit
from rxnlang.analysis.fitting.solver import fit, log_likelihood

__all__ = ["Fit", "fit", "log_likelihood"]
