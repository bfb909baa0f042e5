"""The SBML Test Suite's cases, and its rules for passing them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tests.support.reference import REFERENCE


@dataclass(frozen=True)
class Case:
    folder: Path

    def __str__(self):
        return self.folder.name

    @property
    def file(self):
        return next(self.folder.glob("*.xml"))

    @property
    def settings(self):
        lines = (self.folder / f"{self}-settings.txt").read_text().splitlines()
        return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}

    def listed(self, key):
        return self.settings[key].replace(",", " ").split()

    @property
    def expected(self):
        table = pd.read_csv(self.folder / f"{self}-results.csv", skipinitialspace=True)
        return table.rename(columns=str.strip).iloc[:, 1:].astype(float)

    @property
    def times(self):
        start, duration, steps = (float(self.settings[k]) for k in ("start", "duration", "steps"))
        return start + duration * np.arange(steps + 1) / steps


def cases(suite):
    return [Case(folder) for folder in sorted((REFERENCE / suite).glob("[0-9]*"))]


def semantic_misses(case, model):
    """The variables of a semantic case that the model's ODE gets wrong."""
    import libsbml

    result = model.ode(case.times)

    def series(key):
        key = key if key in result.data_vars or key in model.parameters else f"{key}_"
        return result[key].values if key in result.data_vars else model.parameters[key]

    document = libsbml.readSBMLFromFile(str(case.file))
    absolute, relative = (float(case.settings[key]) for key in ("absolute", "relative"))
    misses = []
    for key, expected in case.expected.items():
        found = series(key)
        if key in case.listed("concentration"):
            sbml = document.getModel()
            place = sbml.getCompartment(sbml.getSpecies(key).getCompartment())
            is_point = place.getSpatialDimensionsAsDouble() == 0 and not place.isSetSize()
            found = found / (1 if is_point else series(place.getId()))
        if not np.isclose(found, expected, relative, absolute, equal_nan=True).all():
            misses.append(key)
    return misses
