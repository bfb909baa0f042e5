"""The exact likelihood of single-cell counts, and the parameters that maximise it.

`data` gives `cells`. `dynamics` becomes a `lattice` of states, a `course` carries probability over
it, and a `readout` turns that into the `likelihood`, which `search` climbs.
"""

from rxnlang.inference.api import fit, log_likelihood
from rxnlang.inference.result import Fit

__all__ = ["Fit", "fit", "log_likelihood"]
