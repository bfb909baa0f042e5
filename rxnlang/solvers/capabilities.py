"""Which solver honours which feature, and the one place that refuses the rest."""

from rxnlang.network.counts import require_possible_draws
from rxnlang.network.features import CHANGING, Feature, features_of
from rxnlang.network.network import Network
from rxnlang.support.errors import Problem, UnsupportedError

_ALL = frozenset(Feature)
_ONE_CELL_TYPE = _ALL - {Feature.RANDOM_PARAMETERS}
_SCHEDULED = _ONE_CELL_TYPE - {Feature.CONDITIONAL_EVENTS, Feature.VARIABLES}
_STEADY = _ONE_CELL_TYPE.difference(CHANGING)

HONOURED: dict[str, frozenset[Feature]] = {
    "direct": _ALL,
    "first_reaction": _ALL,
    "rejection": _ALL,
    "fixed_step": _ALL,
    "tau_leap": _ALL,
    "langevin": _ALL,
    "ode": _ONE_CELL_TYPE,
    "steady_states": _STEADY,
    "lna": _SCHEDULED,
    "moments": _SCHEDULED,
    "spectrum": _STEADY,
    "cme": _SCHEDULED,
    "generator": _STEADY,
    "first_passage": _SCHEDULED,
    "fit": _SCHEDULED,
    "fokker_planck": _SCHEDULED,
}
_GIVE_TIMES = "Give the times to solve for (--until)."
_DETERMINISTIC = ("ode", "steady_states")
# These never make a draw, so would not meet one that cannot be made.
_BY_MOMENTS = (*_DETERMINISTIC, "lna", "moments", "spectrum", "fokker_planck")
_SAMPLERS = ("direct", "first_reaction", "rejection", "fixed_step", "tau_leap", "langevin")


def require(
    network: Network, solver: str, *, steady: bool = False, remedy: str = _GIVE_TIMES
) -> None:
    """Refuse, by name and place, whatever the solver cannot honour, or a missing steady state."""
    if network.not_stochastic and solver not in _DETERMINISTIC:
        raise UnsupportedError(network.not_stochastic)
    problems = []
    for feature, span in features_of(network).items():
        if feature not in HONOURED[solver]:
            cause = f"{solver} does not take a model with {feature.value}"
            problems.append(Problem(cause, f"Use {_takers(feature)}.", span))
        elif steady and feature in CHANGING:
            cause = f"a model with {feature.value} has no steady state"
            problems.append(Problem(cause, remedy, span))
    if problems:
        raise UnsupportedError(problems)
    if solver in _BY_MOMENTS:
        require_possible_draws(network)


def _takers(feature: Feature) -> str:
    solvers = [solver for solver, honoured in HONOURED.items() if feature in honoured]
    named = dict.fromkeys("simulate" if solver in _SAMPLERS else solver for solver in solvers)
    return " or ".join(named)
