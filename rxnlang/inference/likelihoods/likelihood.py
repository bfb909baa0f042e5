"""The log-likelihood of some cells, at a resolution that is given or that it finds for itself."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from rxnlang.expr.nodes import names_in
from rxnlang.inference.cells import Cells
from rxnlang.inference.likelihoods.course import Course, Resolution
from rxnlang.inference.likelihoods.dynamics import Dynamics
from rxnlang.inference.likelihoods.exponential import SMALLEST
from rxnlang.inference.likelihoods.lattice import Lattice
from rxnlang.inference.likelihoods.readout import Capture, Readout, probes_for
from rxnlang.network.network import Network
from rxnlang.solvers.start import Start
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import RxnError, SimulationError
from rxnlang.support.executors import stop_if_abandoned

# Boxes come in few sizes, so that the groups of a table share their lattices.
_SMALLEST_BOX, _RUNG = 16, 2 ** (1 / 3)
# Factors that round up to one rung, and to three.
_A_LITTLE, _TWICE = 1.2, 1.9
_FIRST_DEPTH = 20.0
# The truncation is cheap to make safe, so it gets a small share of the tolerance.
_TRUNCATION_SHARE = 1e-3
_MANY_STAGES = 100
_TIMING_STEP = 1e-5
# A cell is impossible if it is still so after this many doublings of a box that holds the mass.
_WIDENINGS, _MUCH_LOST = 2, math.log(0.05)
_IMPOSSIBLE = -1e4


class Experiment:
    """A model, its free parameters, and how it is started and counted: all but the cells."""

    def __init__(
        self,
        network: Network,
        free: tuple[str, ...],
        start: Start,
        names: tuple[str, ...],
        capture: Capture,
    ) -> None:
        self._arguments = network, free, start, names, capture
        self.dynamics = Dynamics(network, free, start)
        self.probes = probes_for(self.dynamics, names, capture)
        self.lattice = lru_cache(maxsize=24)(partial(Lattice, self.dynamics))

    def __reduce__(self) -> tuple[Any, ...]:
        return Experiment, self._arguments


class Evaluation(NamedTuple):
    """`logs` is for each kind of cell. `vectors` has a row for each time."""

    value: float
    logs: Floats
    vectors: Floats
    gradient: Callable[[], Floats]


class Likelihood:
    """A `point` holds the logs of the free parameters."""

    def __init__(self, experiment: Experiment, cells: Cells) -> None:
        self.experiment, self.cells, self.dynamics = experiment, cells, experiment.dynamics
        self._readout = lru_cache(maxsize=3)(
            lambda high: Readout(experiment.lattice(high), experiment.probes, cells)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Likelihood, (self.experiment, self.cells)

    def chosen(self, point: Floats) -> dict[str, float]:
        return dict(zip(self.dynamics.free, np.exp(point).tolist(), strict=True))

    def first_resolution(self) -> Resolution:
        """A guess from the data alone. A steady state needs room for its whole tail."""
        dynamics, room = self.dynamics, 1.8 if self.cells.times is None else 1.2
        high = dynamics.origin[0].max(axis=0) * 1.2
        for probe, most in zip(self.experiment.probes, self.cells.counts.max(axis=0), strict=True):
            for column in np.flatnonzero(np.isin(dynamics.species, [*names_in(probe.expr)])):
                high[column] = max(high[column], room * (most + 5) / probe.capture)
        return Resolution(tuple(map(_box, high)), _FIRST_DEPTH, 1.0)

    def evaluate(
        self,
        point: Floats,
        resolution: Resolution,
        *,
        taped: bool = False,
        hopeless: float = -math.inf,
    ) -> Evaluation:
        """The gradient needs `taped`. A value that is surely below `hopeless` may be overstated."""
        stop_if_abandoned()
        try:
            found = self._evaluate(point, resolution, taped, in_logs=False)
            if self.cells.times is None or found.logs.min() > SMALLEST:
                return found
            at_most = float(np.maximum(found.logs, SMALLEST) @ self.cells.weights)
            if at_most < hopeless:
                return found._replace(value=at_most)
            return self._evaluate(point, resolution, taped, in_logs=True)
        except RxnError as error:
            raise error.at(self.chosen(point)) if point.size else error from None

    def resolve(
        self, point: Floats, resolution: Resolution, tol: float
    ) -> tuple[Resolution, Evaluation]:
        """A resolution at which the error is within `tol` for each cell on average."""
        allowed, resolution = tol * self.cells.size, self._covering_modes(point, resolution)
        resolution, found = self._reaching_cells(point, resolution)
        while found.value > -math.inf:
            finer = self._wider(resolution, found, allowed * _TRUNCATION_SHARE)
            if finer == resolution and self.cells.times is not None and self.dynamics.drifts:
                density = resolution.density
                coarse, found = found, self.evaluate(point, finer._replace(density=2 * density))
                excess = self.distance(coarse, found) / allowed
                if excess > 1:
                    finer = finer._replace(density=density * min(4.0, 1.2 * excess**0.3))
            if finer == resolution:
                break
            resolution, found = finer, self.evaluate(point, finer)
        return resolution, found

    def roomier(self, point: Floats, resolution: Resolution) -> Resolution:
        """Twice the box along the species by which most is lost, if that is a large share."""
        lost = self.evaluate(point, resolution, hopeless=math.inf).vectors[
            -1, -len(resolution.high) :
        ]
        return _grown(resolution, np.where((lost == lost.max()) & (lost > _MUCH_LOST), _TWICE, 1))

    def height(self, found: Evaluation) -> float:
        """The value for an optimiser, which cannot step back from minus infinity."""
        if found.value > -math.inf:
            return found.value
        return float(np.nan_to_num(found.logs, neginf=_IMPOSSIBLE) @ self.cells.weights)

    def distance(self, first: Evaluation, second: Evaluation) -> float:
        """How far two evaluations differ, summed over the cells."""
        differ = first.logs != second.logs
        return float(np.abs(first.logs[differ] - second.logs[differ]) @ self.cells.weights[differ])

    def _evaluate(
        self, point: Floats, resolution: Resolution, taped: bool, in_logs: bool
    ) -> Evaluation:
        cells, chosen, high = self.cells, self.chosen(point), resolution.high
        lattice, readout = self.experiment.lattice(high), self._readout(high)
        course = Course(lattice, chosen, cells.times, resolution, in_logs=in_logs, taped=taped)
        vectors = np.array(course.vectors)
        logs, shares = readout.read(vectors)

        def gradient() -> Floats:
            slopes = course.gradient(readout.pulls(cells.weights, shares, vectors)) * np.exp(point)
            for key in self.dynamics.timing:
                # The adjoint sees a jump as flat, so its time gets a central difference.
                step = _TIMING_STEP * np.equal(self.dynamics.free, key)
                after, before = (
                    self.height(self._evaluate(point + side * step, resolution, False, in_logs))
                    for side in (1, -1)
                )
                slopes[step > 0] = (after - before) / (2 * _TIMING_STEP)
            return slopes

        return Evaluation(float(logs @ cells.weights), logs, vectors, gradient)

    def _wider(self, resolution: Resolution, found: Evaluation, allowed: float) -> Resolution:
        """No cell's probability is off by more than all that has been lost by its time."""
        cells, species = self.cells, len(resolution.high)
        sensitivity = np.log(cells.weights / allowed) - found.logs
        lost = found.vectors[cells.moments, -species:]
        excess = np.logaddexp.reduce(lost + sensitivity[:, None]) + math.log(species)
        growth = np.where(excess > 0, np.where(excess > 8, _TWICE, _A_LITTLE), 1.0)
        depth = resolution.depth
        if cells.times is not None:
            needed = float(np.logaddexp.reduce(sensitivity)) + math.log(_MANY_STAGES)
            depth = depth if depth >= needed or excess.max() > 0 else min(needed + 2, 4 * depth)
        return _grown(resolution._replace(depth=depth), growth)

    def _reaching_cells(
        self, point: Floats, resolution: Resolution
    ) -> tuple[Resolution, Evaluation]:
        """While a cell seems impossible, try more steps of uniformization, then a wider box."""
        found, widenings = self.evaluate(point, resolution), 0
        while found.value == -math.inf:
            moments = np.unique(self.cells.moments[found.logs == -np.inf])
            finer = resolution._replace(depth=4 * resolution.depth)
            again = self.evaluate(point, finer)
            if not np.isfinite(again.vectors[moments][found.vectors[moments] == -np.inf]).any():
                lost = found.vectors[moments[-1], -len(resolution.high) :]
                widenings += lost.max() < _MUCH_LOST
                if widenings > _WIDENINGS or lost.max() == -np.inf:
                    break
                finer = _grown(resolution, np.where(lost > -np.inf, _TWICE, 1))
                again = self.evaluate(point, finer)
            resolution, found = finer, again
        return resolution, found

    def _covering_modes(self, point: Floats, resolution: Resolution) -> Resolution:
        """A box that ends between two modes would show no mass at its edge."""
        dynamics = self.dynamics
        if not (self.cells.times is None or dynamics.is_stationary) or dynamics.is_linear:
            return resolution
        from rxnlang.solvers.ode.steady.multistart import search_fixed_points

        found = search_fixed_points(dynamics.network.with_values(self.chosen(point)).frozen())
        modes = [1.2 * found[key].values.max(initial=0) for key in dynamics.species]
        return resolution._replace(high=tuple(map(_box, np.maximum(resolution.high, modes))))


def _grown(resolution: Resolution, factors: Floats) -> Resolution:
    return resolution._replace(high=tuple(map(_box, factors * resolution.high)))


def _box(least: float) -> int:
    """The least of the standard sizes that holds this count."""
    rung = math.ceil(math.log(max(least - 0.5, _SMALLEST_BOX) / _SMALLEST_BOX, _RUNG))
    return round(_SMALLEST_BOX * _RUNG**rung)


def impossible_cell(likelihood: Likelihood, found: Evaluation) -> SimulationError:
    cells, kind = likelihood.cells, int(found.logs.argmin())
    pairs = zip(likelihood.experiment.probes, cells.counts[kind].tolist(), strict=True)
    counts = ", ".join(f"{probe.name} = {count}" for probe, count in pairs if count >= 0)
    when = (
        "at steady state" if cells.times is None else f"at t = {cells.times[cells.moments[kind]]:g}"
    )
    remedy = "Check the data, and which column counts what."
    if cells.times is not None and not likelihood.dynamics.is_stationary:
        remedy = "If cells already differ at t = 0, pass start='stationary' (--start)."
    return SimulationError(f"the model cannot give a cell with {counts} {when}", remedy)
