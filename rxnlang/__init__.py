"""A small language for stochastic reaction networks, and its compiler."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rxnlang.model import Model, example, load, parse
from rxnlang.network.errors import ModelError, RxnError, SimulationError, UnsupportedError
from rxnlang.resources import example_data
from rxnlang.version import __version__

if TYPE_CHECKING:
    from rxnlang.analysis.fitting import Fit
    from rxnlang.results.comparison import Comparison
    from rxnlang.results.distribution import Distribution
    from rxnlang.results.moments import Moments
    from rxnlang.results.plots import plot

# These need xarray or matplotlib, which `rxnlang check` should not wait for.
_ON_FIRST_USE = {
    "Comparison": "rxnlang.results.comparison",
    "Distribution": "rxnlang.results.distribution",
    "Fit": "rxnlang.analysis.fitting",
    "Moments": "rxnlang.results.moments",
    "plot": "rxnlang.results.plots",
}

__all__ = [
    "Comparison",
    "Distribution",
    "Fit",
    "Model",
    "ModelError",
    "Moments",
    "RxnError",
    "SimulationError",
    "UnsupportedError",
    "__version__",
    "example",
    "example_data",
    "load",
    "parse",
    "plot",
]


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'rxnlang' has no attribute '{name}'")
    return getattr(import_module(_ON_FIRST_USE[name]), name)
