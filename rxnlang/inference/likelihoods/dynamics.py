"""A network as the likelihood sees it: what can happen, whatever the free parameters are."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from rxnlang.expr.derivatives import differentiate
from rxnlang.expr.distributions import draws_in
from rxnlang.expr.nodes import ONE, Expr, name, names_in
from rxnlang.expr.operations import evaluate
from rxnlang.inference.likelihoods.channels import Channel, Channels, outside_draws
from rxnlang.network.counts import require_whole_counts
from rxnlang.network.kinetics import propensity
from rxnlang.network.network import Network
from rxnlang.network.statements import Event, Reaction
from rxnlang.solvers.capabilities import require
from rxnlang.solvers.discontinuities import Piece, Signals, drifts, is_entangled, switches_in
from rxnlang.solvers.start import Start, is_stationary, start_distribution
from rxnlang.support.arrays import Floats, States
from rxnlang.support.errors import Span, UnsupportedError

_MOST_SIGNALS = 5000


class Setting(NamedTuple):
    """An assignment to a parameter, or to a name that an event has for itself."""

    target: str
    value: Expr


class Epoch(NamedTuple):
    """The values between two events, and the slopes of the live ones (rows) by the free ones."""

    values: dict[str, float]
    slopes: Floats


Step = Setting | Channels
Counts = tuple[tuple[int, ...], ...]


class Dynamics:
    """`live` names the free parameters, then those that events set. `timing` names the free ones
    that say when something jumps."""

    def __init__(self, network: Network, free: Sequence[str], start: Start) -> None:
        require(network, "fit")
        self.network, self.free, self.species = network, tuple(free), list(network.species_index)
        self.is_stationary = is_stationary(start)
        written = [step for event in network.events for step in event.assignments]
        targets = [step.target for step in written if step.target not in network.species_index]
        self.live = tuple(dict.fromkeys([*free, *targets]))
        self._own_slopes = np.eye(len(self.live), len(self.free))
        self.varying = frozenset({*self.live, "t"})
        self.reactions = self._channels(
            Channel(
                self.expand(propensity(network, reaction)),
                {key: self.expand(step) for key, step in reaction.change.items()},
                reaction.span,
                reaction,
            )
            for reaction in network.reactions
        )
        self.events = [self._steps(event) for event in network.events]
        self._formulas = [
            Setting(key, self.expand(formula))
            for key, formula in network.formulas.items()
            if key in self.live
        ]
        self.first_draws: list[Channels] = []
        own_start = start is None or self.is_stationary
        self.origin = self._own_start() if own_start else start_distribution(network, start)
        self.timing = self._timing()
        require_whole_counts(network)
        self._pieces = lru_cache(maxsize=256)(
            lambda inputs, *rest: list(self._signals.pieces(dict(inputs), *rest))
        )

    def expand(self, expr: Expr) -> Expr:
        return self.network.inline(expr, derived=True)

    def pieces(
        self, values: Mapping[str, float], start: float, end: float, counts: Counts
    ) -> list[Piece]:
        """Finding jumps takes longer than crossing them, and most trials do not move them."""
        inputs = tuple((key, values[key]) for key in sorted(self._signals.inputs))
        return self._pieces(inputs, start, end, counts) if start < end else []

    def counts_in_signals(self, states: States) -> Counts:
        """A pulse may come at a different time for each of these."""
        columns = [self.network.species_index[key] for key in self._signals.species]
        counts = np.unique(states[:, columns], axis=0).tolist() if columns else []
        if len(counts) > _MOST_SIGNALS:
            what = f"a function of both t and counts that have over {_MOST_SIGNALS:,} values"
            raise refusal(what, "Write the rate as a function of t times one of the counts.")
        return tuple(map(tuple, counts))

    @cached_property
    def _signals(self) -> Signals:
        return Signals(self.network, self.reactions.exprs)

    @cached_property
    def plain(self) -> Network:
        """The reactions without draws, each firing wherever it might."""
        reactions = tuple(
            Reaction(possible, updates=tuple(channel.steps.items()), span=channel.span)
            for channel, possible in zip(self.reactions.each, self.reactions.possible, strict=True)
            if not channel.draws
        )
        return replace(self.network, reactions=reactions, events=())

    @cached_property
    def drifts(self) -> bool:
        """Whether any rate changes with t between its jumps."""
        return any(map(drifts, self.reactions.exprs))

    @cached_property
    def is_linear(self) -> bool:
        rates = [channel.rate for channel in self.reactions.each]
        slopes = (
            differentiate(rate, key) for rate in rates for key in names_in(rate) & {*self.species}
        )
        return names_in(*slopes, *switches_in(rates)).isdisjoint(self.species)

    def first_epoch(self, chosen: Mapping[str, float]) -> Epoch:
        values = {**self.network.values(), **chosen, "t": 0.0}
        epoch = Epoch(values, self._own_slopes)
        for setting in self._formulas:
            epoch = self.after(setting, epoch)
        return epoch

    def after(self, setting: Setting, epoch: Epoch) -> Epoch:
        (target, value), slopes = setting, epoch.slopes.copy()
        own = [evaluate(differentiate(value, key), epoch.values) for key in self.live]
        slopes[self.live.index(target)] = np.array(own, np.float64) @ epoch.slopes
        return Epoch({**epoch.values, target: float(evaluate(value, epoch.values))}, slopes)

    def _channels(self, each: Iterable[Channel]) -> Channels:
        positive = frozenset(self.free) - self.network.assigned
        channels = Channels(list(each), self.species, self.live, positive)
        for channel in channels.each:
            for key in sorted(names_in(*map(outside_draws, channel.steps.values())) & self.varying):
                raise refusal(
                    f"a step or count that depends on '{key}', which is free or changes",
                    f"Counts are whole, so they have no slope: draw it, as in poisson({key}), "
                    "or try its values with sweep().",
                    channel.span,
                )
        return channels

    def _assignment(self, key: str, value: Expr, span: Span | None) -> Channels:
        return self._channels([Channel(ONE, {key: value - name(key)}, span)])

    def _steps(self, event: Event) -> list[Step]:
        steps: list[Step] = []
        for step in event.assignments:
            value = self.expand(step.value)
            if step.target in self.species:
                steps.append(self._assignment(step.target, value, event.span))
            elif draws_in(value) or not names_in(value).isdisjoint(self.species):
                raise refusal(
                    f"a value of '{step.target}' that differs from cell to cell",
                    f"Make '{step.target}' a species if it is a count.",
                    event.span,
                )
            else:
                steps.append(Setting(step.target, value))
        return steps

    def _own_start(self) -> tuple[States, Floats]:
        """The start values. Those that are drawn, or follow such, are left to `first_draws`."""
        values, open_names = self.network.values(), set(self.live)
        counts = {key: round(values[key]) for key in self.species}
        for key, formula in self.network.formulas.items():
            value = self.expand(formula)
            if key in counts and (draws_in(value) or names_in(value) & open_names):
                span, counts[key] = self.network.quantities[key].span, 0
                self.first_draws.append(self._assignment(key, value, span))
                open_names.add(key)
        return np.array([list(counts.values())], np.int64), np.ones(1)

    def _timing(self) -> frozenset[str]:
        """Refuse the jumps that cannot be followed, and find the free names in their times."""
        steps = [*self._formulas, *(step for event in self.events for step in event)]
        settings = [step for step in steps if isinstance(step, Setting)]
        sources = {key: {key} & {*self.free} for key in self.live}
        for target, value in settings * len(settings):
            sources[target].update(*(sources.get(key, ()) for key in names_in(value)))

        def free_in(*exprs: Expr) -> set[str]:
            return {source for key in names_in(*exprs) for source in sources.get(key, ())}

        times = [part for event in self.network.events for part in (event.trigger, event.first)]
        timing = free_in(*(self.expand(part) for part in times if part))
        every = [self.reactions, *self.first_draws, *(s for s in steps if isinstance(s, Channels))]
        written = [(c.span, [c.rate, *c.steps.values()]) for part in every for c in part.each]
        for span, exprs in [*written, (None, [value for _, value in settings])]:
            # A pulse between two such corners could fall between the times of a step.
            if is_entangled(self.network, exprs, corners=True):
                raise refusal("a corner or jump whose time depends on the state", "", span)
            for switch in switches_in(exprs, corners=False):
                if "t" in names_in(switch):
                    timing |= free_in(switch)
                elif free_in(switch):
                    raise refusal(
                        f"a threshold that depends on the free parameter '{min(free_in(switch))}'",
                        "The likelihood would be a staircase: use hill(), or sweep() its values.",
                        span,
                    )
        return frozenset(timing)


def refusal(what: str, remedy: str, span: Span | None = None) -> UnsupportedError:
    return UnsupportedError(f"the likelihood does not take {what}", remedy, span)
