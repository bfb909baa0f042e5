"""The master equation's likelihood as an `Objective`, and its value for a model as it stands."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rxnlang.inference.cells import Cells
from rxnlang.inference.histograms import histograms
from rxnlang.inference.likelihoods.cme.evaluation import CellLikelihood, Evaluation, Experiment
from rxnlang.inference.likelihoods.cme.refinement import first_resolution, resolve, roomier
from rxnlang.inference.objective import Refinement
from rxnlang.solvers.cme.box.solution import Mode, Resolution
from rxnlang.support.arrays import Floats
from rxnlang.support.errors import SimulationError

# How far from the exact values a resolution may be to climb at, in tolerances. A finer one costs
# little at steady state, and much in a time course.
_SLACK_AT_REST, _SLACK_IN_TIME = 0.1, 10.0
_PLAIN, _TAPED = Mode(), Mode(taped=True)


@dataclass(frozen=True)
class CmeObjective:
    """`tol` is the error allowed in each cell's log-probability, on average."""

    likelihood: CellLikelihood
    resolution: Resolution
    tol: float

    @classmethod
    def of(cls, experiment: Experiment, cells: Cells, tol: float) -> "CmeObjective":
        likelihood = CellLikelihood(experiment, cells)
        return cls(likelihood, first_resolution(likelihood), tol)

    @property
    def names(self) -> tuple[str, ...]:
        return self.likelihood.experiment.free

    @property
    def size(self) -> int:
        return self.likelihood.cells.size

    def rough_value(self, theta: Floats) -> float:
        return self.likelihood.evaluate(theta, self.resolution, _PLAIN, math.inf).value

    def value_and_grad(self, theta: Floats, to_beat: float = -math.inf) -> tuple[float, Floats]:
        found = self.likelihood.evaluate(theta, self.resolution, _TAPED, to_beat)
        gradient = found.gradient()
        if not math.isfinite(gradient.sum()):
            raise SimulationError(
                "the likelihood has no derivative at these values",
                "Look for a root or a log of 0 in a rate, and narrow the bounds to avoid it.",
            ).at(self.likelihood.experiment.chosen(theta))
        return found.height, gradient

    def refine(self, theta: Floats, *, roughly: bool = False) -> Refinement:
        likelihood, before = self.likelihood, self.resolution
        # A box that is far too small drives a climb to values that need a vast one, so it grows
        # by stages.
        wider = roomier(likelihood, theta, before)
        if roughly or wider != before:
            return Refinement(self._at(wider), math.nan)
        safe, exact = resolve(likelihood, theta, before, self.tol)
        if exact.value == -math.inf:
            raise _impossible_cell(likelihood, exact)
        # The safe resolution rests on bounds, and a cheaper one is often as good to climb at.
        slack = _SLACK_AT_REST if likelihood.cells.times is None else _SLACK_IN_TIME
        stepped = before._replace(density=safe.density)
        for chosen in dict.fromkeys([before, stepped, stepped._replace(high=safe.high), safe]):
            if chosen == safe:
                break
            found = likelihood.evaluate(theta, chosen, _PLAIN)
            if likelihood.distance(found, exact) < slack * self.tol * self.size:
                break
        return Refinement(self._at(chosen), exact.value)

    def histograms(self, theta: Floats) -> pd.DataFrame:
        experiment = self.likelihood.experiment

        def probabilities(asked: Cells) -> Floats:
            likelihood = CellLikelihood(experiment, asked)
            return np.exp(likelihood.evaluate(theta, self.resolution, _PLAIN, math.inf).logs)

        names = [probe.name for probe in experiment.probes]
        return histograms(self.likelihood.cells, names, probabilities)

    def _at(self, resolution: Resolution) -> "CmeObjective":
        return self if resolution == self.resolution else replace(self, resolution=resolution)


def exact_value(
    experiment: Experiment, cells: Cells, tol: float
) -> tuple[float, SimulationError | None]:
    """The log-likelihood with no free parameter, and if that is minus infinity the reason."""
    likelihood = CellLikelihood(experiment, cells)
    _, found = resolve(likelihood, np.empty(0), first_resolution(likelihood), tol)
    return found.value, _impossible_cell(likelihood, found) if found.value == -math.inf else None


def _impossible_cell(likelihood: CellLikelihood, found: Evaluation) -> SimulationError:
    cells, experiment, kind = likelihood.cells, likelihood.experiment, int(found.logs.argmin())
    pairs = zip(experiment.probes, cells.counts[kind].tolist(), strict=True)
    counts = ", ".join(f"{probe.name} = {count}" for probe, count in pairs if count >= 0)
    time = None if cells.times is None else cells.times[cells.moments[kind]]
    when = "at steady state" if time is None else f"at t = {time:g}"
    lost = found.solution.lost[cells.moments[kind]]
    if lost.max() > -np.inf:
        key, most = (
            experiment.network.species[lost.argmax()].name,
            found.solution.stages[0].high[lost.argmax()],
        )
        when += f", at least while '{key}' stays within {most:,}"
    remedy = "Check the data, and which column counts what."
    if time == 0 and not experiment.problem.is_stationary:
        remedy = "If cells already differ at t = 0, pass start='stationary' (--start)."
    return SimulationError(f"the model cannot give a cell with {counts} {when}", remedy)
