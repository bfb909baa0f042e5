"""A checked request for runs, and the job that carries out a range of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rxnlang.expr.distributions import draws_in
from rxnlang.expr.operations import is_whole
from rxnlang.language import parse_condition
from rxnlang.network.counts import require_whole_counts
from rxnlang.network.network import Network, per_structure
from rxnlang.solvers.capabilities import require
from rxnlang.solvers.ssa.codegen.plan import Compiled, Variant, compile_plan
from rxnlang.solvers.ssa.driver.layout import FIRST_COUNT, Job
from rxnlang.solvers.start import is_stationary, start_distribution, start_label
from rxnlang.support.arguments import as_count, as_positive, as_seed
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import UnknownNameError, UnsupportedError, suggest

METHODS = ("direct", "first_reaction", "rejection", "fixed_step", "tau_leap", "langevin")
MAX_RUNS = 10**12
# With more reactions than this, computing every rate at every firing costs more than rejection.
_MOST_FOR_DIRECT = 64
# A GPU's kernel spells out every rate, and takes ever longer to compile.
_MOST_FOR_GPU = 300
_DEFAULT_EPSILON = 0.03


@dataclass(frozen=True)
class Request:
    """All that decides the numbers. Runs are numbered through the points of a sweep in turn."""

    network: Network
    variant: Variant
    method: str
    times: Floats
    runs: int
    seed: int
    dt: float | None
    epsilon: float | None
    swept: dict[str, Floats]
    start: tuple[Floats, Floats] | None
    device: str
    start_label: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Request, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    @cached_property
    def compiled(self) -> Compiled:
        return compile_plan(self.network, self.variant)

    @property
    def points(self) -> int:
        return next((values.size for values in self.swept.values()), 1)

    @property
    def total_runs(self) -> int:
        return self.runs * self.points

    @cached_property
    def count_names(self) -> list[str]:
        """The recorded names that hold whole numbers."""
        if not self.variant.whole_counts:
            return []
        counts = _countable(self.network)
        return [key for key in self.variant.recorded if key in counts]

    @cached_property
    def real_names(self) -> list[str]:
        counts = set(self.count_names)
        return [key for key in self.variant.recorded if key not in counts]

    @property
    def drawn_names(self) -> list[str]:
        return _drawn(self.network)

    @property
    def values_per_run(self) -> int:
        return len(self.variant.recorded) * self.times.size + len(self.drawn_names) + 2

    def job(self, first: int, last: int, log_rows: int = 0) -> Job:
        """The job for runs first..last-1, with room for their results."""
        program, recorded = self.compiled.program, self.compiled.recorded
        template = program.registers(self.network.values())
        if self.variant.whole_counts:
            counts = template[FIRST_COUNT : FIRST_COUNT + len(self.network.species)]
            np.rint(counts, out=counts)
        states, cumulative = self.start or (np.empty((0, 0)), np.empty(0))
        shape = (last - first, self.times.size)
        return Job(
            template,
            self.seed,
            first,
            self.times,
            swept_slots=_slots(program.slots, self.swept),
            swept=self._swept_rows,
            runs_per_point=self.runs,
            start_states=states,
            start_cumulative=cumulative,
            count_slots=_slots(recorded, self.count_names),
            counts=np.empty((len(self.count_names), *shape), np.int64),
            real_slots=_slots(recorded, self.real_names),
            reals=np.empty((len(self.real_names), *shape)),
            drawn_slots=_slots(program.slots, self.drawn_names),
            drawn=np.empty((len(self.drawn_names), last - first)),
            stop_times=np.full(last - first if self.variant.halt else 0, np.nan),
            log=np.zeros((log_rows, 3 + len(recorded))),
            cursor=np.array([first, last, 0, 0], np.int64),
        )

    @cached_property
    def _swept_rows(self) -> Floats:
        return np.column_stack(list(self.swept.values())) if self.swept else np.empty((0, 0))


def make_request(
    network: Network,
    times: Floats,
    runs: float,
    device: str = "cpu",
    /,
    *,
    seed: int | None = None,
    method: str = "auto",
    record: str | Iterable[str] | None = None,
    stop: str | None = None,
    start: Any = None,
    dt: float | None = None,
    epsilon: float | None = None,
    points: Mapping[str, ArrayLike] | None = None,
) -> Request:
    """Check the arguments of a sampler. `points` gives paired values to sweep through."""
    swept = {key: np.array(values, np.float64) for key, values in (points or {}).items()}
    method = _choose_method(network, method, device)
    whole_counts = method != "langevin"
    if swept:
        network = _with_swept(network, swept, whole_counts)
    require(network, method)
    if whole_counts:
        require_whole_counts(network)
    if stop is not None and not isinstance(stop, str):
        raise TypeError(f'stop must be a condition in text, such as "I == 0", not {stop!r}')
    variant = Variant(
        _recorded(network, record),
        halt=None if stop is None else parse_condition(stop, network),
        whole_counts=whole_counts,
        is_direct=method == "direct",
        separate_rates=method == "rejection",
        leaps=method in ("tau_leap", "langevin"),
    )
    runs = as_count("runs", runs, MAX_RUNS)
    dt, epsilon = _step_settings(method, dt, epsilon)
    seed, label = as_seed(seed), start_label(start)
    if is_stationary(start):
        # Only this start needs the master equation and the ODE, which are slow to import.
        from rxnlang.solvers.ssa.stationary_start import stationary_start

        network, start = stationary_start(network)
    begin = None if start is None else _start_table(network, start)
    return Request(
        network, variant, method, times, runs, seed, dt, epsilon, swept, begin, device, label
    )


def _choose_method(network: Network, method: str, device: str) -> str:
    if method not in ("auto", *METHODS):
        raise ValueError(f"unknown method {method!r}. {suggest(str(method), ('auto', *METHODS))}")
    if device not in ("cpu", "cuda"):
        raise ValueError(f'device must be "cpu" or "cuda", not {device!r}')
    if device == "cuda":
        _require_fit_for_gpu(network, method)
        return "direct"
    if method == "auto":
        return "direct" if len(network.reactions) <= _MOST_FOR_DIRECT else "rejection"
    return method


def _require_fit_for_gpu(network: Network, method: str) -> None:
    if method not in ("auto", "direct"):
        raise UnsupportedError(
            f'device="cuda" does not take method="{method}"',
            'Use method="direct", or device="cpu".',
        )
    if len(network.reactions) > _MOST_FOR_GPU:
        raise UnsupportedError(
            f'device="cuda" takes up to {_MOST_FOR_GPU} reactions, '
            f"and this model has {len(network.reactions):,}",
            'Use device="cpu", whose rejection method suits large networks.',
        )


def _step_settings(
    method: str, dt: float | None, epsilon: float | None
) -> tuple[float | None, float | None]:
    leaps = method in ("tau_leap", "langevin")
    if method == "fixed_step" and dt is None:
        raise ValueError('method="fixed_step" needs dt, the length of its step')
    if dt is not None and not leaps and method != "fixed_step":
        raise ValueError(f"dt is for fixed_step, tau_leap and langevin; {method} has no time step")
    if epsilon is not None and not leaps:
        raise ValueError(f"epsilon is for tau_leap and langevin, not {method}")
    if leaps:
        epsilon = _DEFAULT_EPSILON if epsilon is None else as_positive("epsilon", epsilon)
    return None if dt is None else as_positive("dt", dt), epsilon


def _with_swept(network: Network, swept: dict[str, Floats], whole_counts: bool) -> Network:
    """The network at the first point, after checking each column's worst values."""
    first = network.with_values({key: values[0] for key, values in swept.items()})
    for key, values in swept.items():
        for worst in (values.min(), values.max(), values[np.argmin(is_whole(values))]):
            trial = first.with_values({key: worst})
            if whole_counts:
                require_whole_counts(trial)
        if whole_counts and key in network.species_index:
            np.rint(values, out=values)
    return first


def _start_table(network: Network, start: Any) -> tuple[Floats, Floats]:
    states, probabilities = start_distribution(network, start)
    cumulative = np.cumsum(probabilities)
    return np.ascontiguousarray(states, np.float64), cumulative / cumulative[-1]


def _slots(slot_of: Mapping[str, int], names: Iterable[str]) -> Any:
    return np.array([slot_of[key] for key in names], np.uint32)


@per_structure
def _countable(network: Network) -> frozenset[str]:
    labels = (reaction.label for reaction in network.reactions if reaction.label)
    return frozenset((*network.species_index, *labels))


@per_structure
def _drawn(network: Network) -> list[str]:
    formulas = network.formulas
    return [p.name for p in network.parameters if p.name in formulas and draws_in(formulas[p.name])]


@per_structure
def _recorded_by_default(network: Network) -> tuple[str, ...]:
    changed = (p.name for p in network.parameters if p.name in network.assigned)
    variables = (variable.name for variable in network.variables)
    return (*network.species_index, *variables, *network.observables, *changed)


def _recorded(network: Network, record: str | Iterable[str] | None) -> tuple[str, ...]:
    if record is None:
        return _recorded_by_default(network)
    chosen = (record,) if isinstance(record, str) else tuple(dict.fromkeys(record))
    labels = (reaction.label for reaction in network.reactions if reaction.label)
    definitions = (definition.name for definition in network.definitions)
    known = dict.fromkeys((*network.quantities, *definitions, *labels))
    for key in chosen:
        if key not in known:
            cause = f"cannot record {key!r}: the model has no such name or label"
            raise UnknownNameError(cause, suggest(str(key), known))
    return chosen
