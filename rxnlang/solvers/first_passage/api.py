"""The entry point, and the labelling of its results."""

from typing import Any

import xarray as xr

from rxnlang.expr.nodes import ZERO, Expr, names_in
from rxnlang.language import parse_condition
from rxnlang.network.features import CHANGING, features_of
from rxnlang.network.network import Network
from rxnlang.solvers.cme.limits import TooLarge, TooLong
from rxnlang.solvers.cme.space.chain import StopConditions
from rxnlang.solvers.first_passage.exact import by_master_equation
from rxnlang.solvers.first_passage.sampled import by_simulation
from rxnlang.solvers.start import SETTLE_INSTEAD
from rxnlang.support.arguments import Times, as_times
from rxnlang.support.errors import UnsupportedError

_EXACT_OPTIONS = ("tol", "start", "max_memory", "max_work")


def first_passage(
    network: Network,
    condition: str,
    times: Times | None = None,
    *,
    before: str | None = None,
    runs: float | None = None,
    **options: Any,
) -> xr.DataArray:
    """The probability that `condition` has been met by each time, no later than `before`.

    Without `times` it is the probability of ever meeting it, and the coordinate `mean_time` is the
    mean time of the paths that do. The coordinate `error` goes with each probability.

    The master equation, with the condition's states absorbing, is right even for rare events; it
    takes `tol`, `start`, `max_memory` and `max_work`. With `runs`, the paths are sampled instead,
    which takes any model and `simulate`'s options; `error` is then the standard error.
    """
    grid = None if times is None else as_times(times)
    hit = _parsed(network, "condition", condition)
    stops = StopConditions(hit, ZERO if before is None else _parsed(network, "before", before))
    if grid is None:
        _require_unchanging(network, stops)
    if runs is None:
        for key in sorted(options.keys() - _EXACT_OPTIONS):
            taken = ", ".join(_EXACT_OPTIONS)
            raise TypeError(f"without runs=, first_passage takes only {taken}, not '{key}'")
        try:
            probability, more, attrs = by_master_equation(network, stops, grid, **options)
        except (TooLarge, TooLong) as error:
            if error.problems[0].remedy == SETTLE_INSTEAD:
                raise
            # The master equation's remedies name other solvers, and its `bounds`.
            remedy = "Pass runs= to sample the paths, or raise max_memory and max_work."
            raise type(error)(error.problems[0].cause, remedy) from None
    else:
        probability, more, attrs = by_simulation(network, stops, grid, runs, **options)
    dims = () if grid is None else ("time",)
    coords = {key: (dims, value) for key, value in more.items()}
    attrs = {**attrs, "condition": condition, **({"before": before} if before else {})}
    timed = {} if grid is None else {"time": grid}
    return xr.DataArray(probability, {**timed, **coords}, dims, "probability", attrs)


def _parsed(network: Network, what: str, text: object) -> Expr:
    if not isinstance(text, str):
        raise TypeError(f'{what} must be text, such as "p >= 100", not {text!r}')
    return network.inline(parse_condition(text, network))


def _require_unchanging(network: Network, stops: StopConditions) -> None:
    remedy = "Give the times to solve for."
    for feature, span in features_of(network).items():
        if feature in CHANGING:
            cause = f"first_passage cannot follow a model with {feature.value} for ever"
            raise UnsupportedError(cause, remedy, span)
    if "t" in names_in(*stops):
        raise UnsupportedError("first_passage cannot follow a condition on t for ever", remedy)
