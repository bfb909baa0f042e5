"""The master equation's entry points."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from rxnlang.expr.nodes import Expr
from rxnlang.network.counts import require_whole_counts
from rxnlang.network.network import Network
from rxnlang.numerics.ctmc.arrays import sorted_order
from rxnlang.results.distribution import Distribution, Snapshot
from rxnlang.results.provenance import provenance
from rxnlang.solvers.capabilities import require
from rxnlang.solvers.cme.initial import LEAST_TOL, initial_distribution
from rxnlang.solvers.cme.limits import DEFAULT_MEMORY, Limits
from rxnlang.solvers.cme.space.bounds import GivenBounds, as_bounds
from rxnlang.solvers.cme.space.chain import MarkovChain
from rxnlang.solvers.cme.space.enumeration import flood
from rxnlang.solvers.cme.space.states import TALLIES, WALLED, StateSpace
from rxnlang.solvers.cme.stationary.modes import Points
from rxnlang.solvers.cme.stationary.solve import stationary
from rxnlang.solvers.cme.transient.fsp import follow
from rxnlang.solvers.start import Start, start_label
from rxnlang.support.arguments import Times, as_times, as_tolerance
from rxnlang.support.arrays import Floats, States
from rxnlang.support.progress import progress

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Boundary = Literal["reflect", "absorb"]


def cme(
    network: Network,
    times: Times | None = None,
    *,
    tol: float = 1e-6,
    bounds: GivenBounds | None = None,
    boundary: Boundary | None = None,
    start: Start = None,
    max_memory: float = DEFAULT_MEMORY,
    max_work: float | None = None,
) -> Distribution:
    """Solve the chemical master equation at `times`, or without them at steady state.

    Use it for whole distributions and their tails, when few species vary widely. The states are
    chosen as it goes (finite state projection; Munsky and Khammash 2006) so that the L1 error stays
    within `tol`. `bounds` fixes the range of some species instead; at the `boundary` a reaction is
    blocked ("reflect", the default at steady state) or its probability is lost ("absorb").

    It is refused past `max_memory` bytes, or `max_work` updates of a state (about 1e9 a second,
    and 1e13 unless given).
    """
    require(network, "cme", steady=times is None)
    require_whole_counts(network)
    grid, tol = None if times is None else as_times(times), as_tolerance(tol, LEAST_TOL)
    if grid is None and boundary == "absorb":
        raise ValueError("absorbing bounds leave no steady state: use boundary='reflect', or times")
    walls = as_bounds(network, bounds, boundary, "reflect" if grid is None else "absorb")
    chain = MarkovChain(network, None, walls, Limits.given(max_memory, max_work), passing=True)
    snapshots, is_bound = solve(chain, grid, tol, start)
    settings = {"bounds": str(dict(bounds)), "boundary": walls.kind} if bounds else {}
    return Distribution(
        list(network.species_index),
        grid,
        snapshots,
        provenance(network, "cme", tol=tol, start=start_label(start), **settings),
        observables=network.observables,
        error_is_bound=is_bound,
    )


def solve(
    chain: MarkovChain,
    grid: Floats | None,
    tol: float,
    start: Start,
    points: Points | None = None,
    sources: list[Expr] | None = None,
) -> tuple[list[Snapshot], bool]:
    """The outputs, and whether their errors are bounds.

    A chain made from a simpler model can bring its fixed `points`, and its rates as `sources`.
    """
    with progress("Master equation") as report:
        first = initial_distribution(chain, start, tol)
        recorder = _Recorder(chain.limits, 1 if grid is None else grid.size)
        is_bound = first.is_bound and grid is not None
        if grid is None:
            space, probabilities, error = stationary(chain, first[:2], 0.9 * tol, report, points)
            recorder.add(space, probabilities, 0.0, 2 * first.error + error)
        else:
            outputs = follow(chain, first[:2], grid, tol, report, sources)
            for time, (window, vector) in zip(grid.tolist(), outputs, strict=True):
                tallies = vector[-TALLIES:]
                # Until a blocked move is tried, reflection changes nothing.
                lost = tallies.sum() + chain.bounds.reflect * tallies[WALLED] + window.slack
                recorder.add(window.space, vector[:-TALLIES], time, first.error + lost)
                is_bound &= window.is_bound
    return recorder.snapshots, is_bound


def generator(
    network: Network,
    bounds: GivenBounds | None = None,
    *,
    boundary: Boundary | None = None,
    max_memory: float = DEFAULT_MEMORY,
) -> tuple["csr_array", States]:
    """The sparse A in dp/dt = A p, and each row's state (a column for each species).

    The states are those that the start values reach within `bounds`, in increasing order. With
    `boundary="reflect"`, the default, the columns sum to 0.
    """
    from scipy.sparse import csr_array, diags_array

    require(network, "generator")
    require_whole_counts(network)
    walls = as_bounds(network, bounds, boundary, "reflect")
    chain = MarkovChain(network, None, walls, Limits.given(max_memory, None))
    space = StateSpace(chain, flood(chain, initial_distribution(chain, None, 1e-12).states))
    order = sorted_order(space.states, np.arange(len(network.species)))
    rank, inner = np.argsort(order), space.inner
    ends = rank[space.targets[inner]], rank[space.sources[inner]]
    moves = csr_array((space.rates[inner], ends), (space.size, space.size))
    lost = space.exit_rates(space.rates, WALLED)[order] * (not walls.reflect)
    return (moves - diags_array(moves.sum(axis=0) + lost)).tocsr(), space.states[order]


class _Recorder:
    """Keeps each output, with one compact copy of the states for all outputs that share them."""

    def __init__(self, limits: Limits, count: int) -> None:
        self.snapshots: list[Snapshot] = []
        self._limits, self._count = limits, count
        self._space: StateSpace | None = None
        self._states: Any = None

    def add(self, space: StateSpace, probabilities: Floats, time: float, error: float) -> None:
        if space is not self._space:
            counts = space.states[space.real, : len(space.chain.network.species)]
            self._space = space
            self._states = counts.astype(np.min_scalar_type(counts.max(initial=0)))
            self._limits.held += self._states.nbytes
        kept = probabilities[space.real]
        left = self._count - len(self.snapshots)
        self._limits.need(
            left * kept.nbytes, f"{kept.size:,} states at each of {self._count:,} times"
        )
        self._limits.held += kept.nbytes
        edge = float(probabilities[space.edge].sum())
        values = {**space.chain.values, "t": time}
        self.snapshots.append(Snapshot(self._states, kept, values, min(float(error), 2.0), edge))
