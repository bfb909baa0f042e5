"""The exact likelihood of single-cell counts, and the parameters that maximise it.

`data` gives `cells`. One of the `likelihoods` makes an `objective` of them, which `optimise` climbs
and `profiles` follows downhill, for the `result`.
"""

from rxnlang.inference.api import fit, log_likelihood
from rxnlang.inference.result import Fit

__all__ = ["Fit", "fit", "log_likelihood"]
