"""How the free parameters of a fit bear on a network, and which uses of them have no gradient."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from rxnlang.expr.derivatives import differentiate
from rxnlang.expr.distributions import draws_in
from rxnlang.expr.nodes import Expr, names_in, walk
from rxnlang.expr.properties import depends_on
from rxnlang.network.network import Network, per_structure
from rxnlang.solvers.cme.space.assignments import (
    AssignmentStep,
    event_steps,
    sets_parameter,
    start_steps,
)
from rxnlang.solvers.cme.space.chain import Variation
from rxnlang.solvers.cme.space.reactions import (
    DRAWN,
    jumps_in,
    outside_draws,
    reactions_of,
    require_followable,
)
from rxnlang.solvers.discontinuities import drifts, switches_in
from rxnlang.support.errors import Span, UnsupportedError


class Dependence(NamedTuple):
    """The live parameters of the `variation` are the `free` ones, then all that events set.

    The adjoint cannot see all that the `differenced` ones do: they say when something jumps, or go
    into a name that has its own value in each cell. The reactions have the same moves for as long
    as the `step_parts` keep their values. `is_smooth` says whether any rate changes with t between
    its jumps, and `is_linear` whether the drift is linear in the counts.
    """

    free: tuple[str, ...]
    variation: Variation
    start: list[AssignmentStep]
    events: list[list[AssignmentStep]]
    differenced: frozenset[str]
    step_parts: tuple[Expr, ...]
    is_smooth: bool
    is_linear: bool


@per_structure
def dependence_of(network: Network, free: tuple[str, ...]) -> Dependence:
    require_followable(network)
    start, reactions = start_steps(network, free), reactions_of(network, True)
    events = [event_steps(network, event) for event in network.events]
    assignments = [*start, *(step for event in events for step in event)]
    settings = [step for step in assignments if step.target not in network.species_index]
    live = tuple(dict.fromkeys([*free, *(step.target for step in settings)]))
    sources = _sources(free, settings)
    times = [part for event in network.events for part in (event.trigger, event.first) if part]
    differenced = _free_in(sources, *(network.inline(part, derived=True) for part in times))
    for reaction, rate, steps in zip(
        network.reactions, reactions.propensities, reactions.steps, strict=True
    ):
        _refuse_free_counts(sources, steps.values(), reaction.span)
        differenced |= _free_times(sources, [rate, *steps.values()], reaction.span)
    columns = set(network.species_index)
    for step in assignments:
        if step.target in network.species_index:
            _refuse_free_counts(sources, [step.value], step.span)
        elif is_per_cell(network, step, columns):
            columns.add(step.target)
            differenced |= _free_in(sources, *outside_draws(step.value))
        differenced |= _free_times(sources, [step.value], step.span)
    every_step = tuple(step for steps in reactions.steps for step in steps.values())
    return Dependence(
        free,
        Variation(live, frozenset(free) - network.assigned),
        start,
        events,
        frozenset(differenced),
        deciding_parts(network, every_step, tuple(network.species_index), live),
        any(map(drifts, [*reactions.propensities, *reactions.arguments])),
        not reactions.state_dependent
        and _are_linear(reactions.propensities, network.species_index),
    )


@per_structure
def deciding_parts(
    network: Network, exprs: tuple[Expr, ...], columns: tuple[str, ...], live: tuple[str, ...]
) -> tuple[Expr, ...]:
    """The largest parts that decide which values the expressions can take, that read none of the
    `columns`, and that change with t or a `live` name."""
    roots = outside_draws(*exprs)
    differs, changes = depends_on([*columns, DRAWN.value]), depends_on([*live, "t"])
    parts = [*roots, *(arg for node in walk(roots) if differs(node) for arg in node.args)]
    return tuple(dict.fromkeys(part for part in parts if changes(part) and not differs(part)))


def is_per_cell(network: Network, step: AssignmentStep, columns: Collection[str]) -> bool:
    """Whether a step's target needs a column, where these names have one."""
    used = {step.target, *names_in(step.value)}
    return not sets_parameter(network, step) and bool(draws_in(step.value) or used & {*columns})


def refusal(what: str, remedy: str, span: Span | None = None) -> UnsupportedError:
    return UnsupportedError(f"the likelihood does not take {what}", remedy, span)


def _are_linear(rates: list[Expr], species: Collection[str]) -> bool:
    derivatives = [
        differentiate(rate, key) for rate in rates for key in names_in(rate) & {*species}
    ]
    return names_in(*derivatives, *switches_in(rates)).isdisjoint(species)


def _sources(free: Collection[str], settings: list[AssignmentStep]) -> dict[str, set[str]]:
    """The free parameters that each live name may come to depend on."""
    sources = {step.target: set[str]() for step in settings} | {key: {key} for key in free}
    has_grown = True
    while has_grown:
        has_grown = False
        for step in settings:
            found = _free_in(sources, *outside_draws(step.value))
            has_grown |= not found <= sources[step.target]
            sources[step.target] |= found
    return sources


def _free_in(sources: Mapping[str, set[str]], *exprs: Expr) -> set[str]:
    return {source for key in names_in(*exprs) for source in sources.get(key, ())}


def _refuse_free_counts(
    sources: Mapping[str, set[str]], exprs: Iterable[Expr], span: Span | None
) -> None:
    if free := _free_in(sources, *outside_draws(*exprs)):
        raise refusal(
            f"a step or count that depends on '{min(free)}', which is free",
            f"Counts are whole, so they have no derivative: draw it, as in poisson({min(free)}), "
            "or try its values with sweep().",
            span,
        )


def _free_times(sources: Mapping[str, set[str]], exprs: list[Expr], span: Span | None) -> set[str]:
    """The free parameters in the times of jumps. One in any other jump is refused."""
    timing = set[str]()
    for jump in jumps_in(*exprs):
        if "t" in names_in(jump):
            timing |= _free_in(sources, jump)
        elif free := _free_in(sources, jump):
            raise refusal(
                f"a threshold that depends on the free parameter '{min(free)}'",
                "The likelihood would be a staircase: use hill(), or sweep() its values.",
                span,
            )
    return timing
