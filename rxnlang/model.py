"""The public face of a network. Each solver is imported when it is first called."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from typing import Any

from rxnlang import language
from rxnlang.formats import loading
from rxnlang.network.network import Network
from rxnlang.resources import data_folder

_SOLVERS = {
    "simulate": "solvers.simulation:simulate",
    "trajectory": "solvers.simulation:trajectory",
    "statistics": "solvers.simulation:statistics",
    "ode": "solvers.ode:ode",
    "steady_states": "solvers.steady_states:steady_states",
    "lna": "solvers.lna:lna",
    "moments": "solvers.moments:moments",
    "spectrum": "solvers.spectrum:spectrum",
    "autocorrelation": "solvers.spectrum:autocorrelation",
    "cme": "solvers.cme:cme",
    "generator": "solvers.cme:generator",
    "first_passage": "solvers.first_passage:first_passage",
    "fokker_planck": "solvers.fokker_planck:fokker_planck",
    "compare": "analysis.compare:compare",
    "log_likelihood": "analysis.fitting:log_likelihood",
    "fit": "analysis.fitting:fit",
}


class Model:
    def __init__(self, network: Network) -> None:
        self._network = network

    def set(self, values: Mapping[str, float] | None = None, /, **named: float) -> Model:
        return Model(self._network.with_values({**(values or {}), **named}))

    @property
    def species(self) -> dict[str, float | None]:
        return {item.name: self._network.known_values[item.name] for item in self._network.species}

    @property
    def parameters(self) -> dict[str, float | None]:
        values = self._network.known_values
        return {item.name: values[item.name] for item in self._network.parameters}

    @cached_property
    def symbolic(self) -> Any:
        return import_module("rxnlang.symbolic.view").Symbolic(self._network)

    def save(self, path: str | os.PathLike[str]) -> None:
        loading.save(self._network, path)

    def __str__(self) -> str:
        return language.to_text(self._network)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._network == other._network

    def __hash__(self) -> int:
        return hash(self._network)

    def __getattr__(self, name: str) -> Any:
        if name not in _SOLVERS:
            raise AttributeError(name)
        module, function = _SOLVERS[name].split(":")
        solver = getattr(import_module(f"rxnlang.{module}"), function)
        return lambda *args, **options: solver(self._network, *args, **options)


def parse(text: str) -> Model:
    return Model(language.parse(text))


def load(path: str | os.PathLike[str], *, scale: float | None = None) -> Model:
    return Model(loading.load(path, scale=scale))


def example(name: str) -> Model:
    return load(data_folder("models") / f"{name}.rxn")
