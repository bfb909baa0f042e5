"""Small networks with every discrete feature, each written as text and again in Python.

A Python rate or action takes the state as a dict of arrays. Nothing here imports rxnlang.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

from tests.random_networks.choices import Choices

END = 2.0
_SIZES = np.arange(45)
_BURSTS = {
    "geometric(0.6)": stats.nbinom.pmf(_SIZES, 1, 1 / 1.6),
    "poisson(1.2)": stats.poisson.pmf(_SIZES, 1.2),
    "binomial(3, 0.4)": stats.binom.pmf(_SIZES, 3, 0.4),
    "negative_binomial(1, 3)": stats.nbinom.pmf(_SIZES, 3, 0.75),
    "binomial(2, 0.7)^2": np.array([0.09, 0.42, 0, 0, 0.49]),
}


class Signal(NamedTuple):
    """A factor of a rate that depends on time alone, and what its text needs declared."""

    text: str
    value: Callable
    jumps: tuple = ()
    declared: str = ""


_SIGNALS = [
    Signal("(1 + sin(3*t))", lambda t: 1 + np.sin(3 * t)),
    Signal("5*exp(-(20*(t - 1.8))^2)", lambda t: 5 * np.exp(-((20 * (t - 1.8)) ** 2))),
    Signal("max(0, T + 0.8 - t)", lambda t: max(0, 1.3 - t), (1.3,)),
    Signal("if(mod(t, 0.7) < 0.2, 3, 0)", lambda t: 3 * (t % 0.7 < 0.2), (0.2, 0.7, 0.9, 1.4, 1.6)),
    Signal("v", lambda t: 2 * np.exp(-t), (), "var v = 2; v' = -v"),
    Signal("v", lambda t: 2 / (1 + 19 * np.exp(-4 * t)), (), "var v = 0.1; v' = 2*v*(2 - v)"),
    Signal("v", lambda t: 1 - np.exp(-300 * t), (), "var v = 0; v' = 300*(1 - v)"),
    Signal("(v > 1)", lambda t: t < np.log(3), (np.log(3),), "var v = 3; v' = -v"),
    Signal("v^2", lambda t: np.cos(4 * t) ** 2, (), "var v = 1, w = 0; v' = -4*w; w' = 4*v"),
]


class Reaction(NamedTuple):
    """`steps` lists each change of the counts with its probability. `flux` is the ODE's rate."""

    text: str
    rate: Callable
    steps: list
    flux: Callable | None = None
    signal: Signal | None = None


class Event(NamedTuple):
    """It has `times` or a `condition`. `action` lists new values with their probabilities."""

    text: str
    action: Callable
    times: tuple = ()
    condition: Callable | None = None
    once: bool = False


class SmallNetwork:
    """One or two species with perhaps a gene. Each species decays, so none explodes."""

    def __init__(self, seed, *, linear=False, changing=True, triggers=False, decades=0):
        self.random = random = Choices(seed)
        self.linear, self.decades = linear, decades
        self.free = ["A", "B"][: random.randint(1, 2)]
        self.copies = random.pick(0, 1, 1, 2)
        self.k = random.number(1, 3)
        self.starts = {x: random.pick(0, 3, 7, "poisson") for x in self.free}
        self.starts |= {"off": self.copies, "on": 0} if self.copies else {}
        self.reactions = [self._making("A", "k", lambda s: s["k"]), *self._switching()]
        self.reactions += [self._decay(x) for x in self.free]
        self.reactions += [self._reaction() for _ in range(random.randint(1, 3))]
        self.events = [self._timed() for _ in range(changing * random.pick(0, 0, 1, 2))]
        self.events += [self._triggered()] if triggers and random.maybe(0.7) else []
        self.signal = None
        if changing and random.maybe(0.5):
            self.signal = random.choice([s for s in _SIGNALS if triggers or not s.declared])
            first = self.reactions.pop(random.randrange(len(self.reactions)))
            text = f"{first.text}*{self.signal.text}"
            self.reactions.append(first._replace(text=text, signal=self.signal))
        random.shuffle(self.reactions)

    def __str__(self):
        starts = (
            x + (" ~ poisson(2)" if n == "poisson" else f" = {n}") for x, n in self.starts.items()
        )
        lines = [f"param k = {self.k}, T = 0.5", f"species {', '.join(starts)}"]
        lines += [self.signal.declared] if self.signal else []
        return "\n".join(lines + [item.text for item in (*self.reactions, *self.events)])

    def _constant(self):
        """Of a reaction that makes no more molecules, and so may be of any speed."""
        half = 10 ** (self.decades / 2)
        return self.random.number(0.3 / half, 2 * half)

    def _making(self, x, text, rate):
        burst = self.random.choice(list(_BURSTS)) if self.random.maybe(0.3) else None
        size = self.random.pick(1, 1, 2)
        sizes = enumerate(_BURSTS[burst]) if burst else [(size, 1.0)]
        steps = [({x: n}, p) for n, p in sizes if p > 1e-18]
        return Reaction(f"{x} -> {x} + {burst or size} @ {text}", rate, steps)

    def _decay(self, x):
        c = 1.5 + self._constant()
        return Reaction(f"{x} -> 0 @ {c}*{x}", lambda s: c * s[x], [({x: -1}, 1)])

    def _switching(self):
        if not self.copies:
            return []
        x, up, down = self.random.choice(self.free), self._constant(), self._constant()
        opening, closing = {"off": -1, "on": 1}, {"off": 1, "on": -1}
        text, factor = ("1", lambda s: 1) if self.linear else self._regulation(x)
        return [
            Reaction(f"off -> on @ {up}*off", lambda s: up * s["off"], [(opening, 1)]),
            Reaction(
                f"on -> off @ {down}*on*{text}",
                lambda s: down * s["on"] * factor(s),
                [(closing, 1)],
            ),
        ]

    def _regulation(self, x):
        half, n, level = (
            self.random.number(1, 5),
            self.random.pick(2, 3.5),
            self.random.randint(1, 5),
        )
        return self.random.pick(
            (f"hill({x}, {half}, {n})", lambda s: s[x] ** n / (half**n + s[x] ** n)),
            (f"hillr({x}, {half}, {n})", lambda s: half**n / (half**n + s[x] ** n)),
            (f"mm({x}, {half})", lambda s: s[x] / (half + s[x])),
            (f"({x} >= {level})", lambda s: 1.0 * (s[x] >= level)),
            (f"({x} == {level})", lambda s: 1.0 * (s[x] == level)),
            (f"if({x} < {level}, 1, 0.1)", lambda s: np.where(s[x] < level, 1, 0.1)),
            (f"max(0, 1 - {x}/{level})", lambda s: np.maximum(0, 1 - s[x] / level)),
        )

    def _reaction(self):
        x, y = (self.random.choice(self.free) for _ in range(2))
        c, slow = self._constant(), self.random.number(0.3, 1.5)
        options = [self._making(x, str(slow), lambda s: slow)]
        if self.copies:
            options.append(self._making(x, f"{slow}*on", lambda s: slow * s["on"]))
        if len(self.free) > 1:
            options += [
                Reaction(f"A -> B @ {c}*A", lambda s: c * s["A"], [({"A": -1, "B": 1}, 1)]),
                Reaction(f"A -> A + B @ {slow}*A", lambda s: slow * s["A"], [({"B": 1}, 1)]),
            ]
        if self.linear:
            return self.random.choice(options)
        text, factor = self._regulation(y)
        pair = Reaction(
            f"{x} + {y} -> 0 @ mass_action({c}/5)",
            lambda s: c / 5 * s[x] * (s[y] - (x == y)),
            [({x: -2} if x == y else {x: -1, y: -1}, 1)],
            lambda s: c / 5 * s[x] * s[y],
        )
        regulated = self._making(x, f"2*{slow}*{text}", lambda s: 2 * slow * factor(s))
        removal = Reaction(
            f"{x} -> 0 @ {c}*{x}*{text}", lambda s: c * s[x] * factor(s), [({x: -1}, 1)]
        )
        return self.random.pick(*options, pair, regulated, regulated, removal)

    def _action(self):
        x = self.random.choice(self.free)
        return self.random.pick(
            ("k = 0.5", lambda s: [({"k": 0.5}, 1)]),
            (f"{x} = 1", lambda s: [({x: 1}, 1)]),
            (f"{x} = {x} + 2", lambda s: [({x: s[x] + 2}, 1)]),
            (
                f"{x} = binomial({x}, 0.4)",
                lambda s: [({x: n}, stats.binom.pmf(n, s[x], 0.4)) for n in range(s[x].max() + 1)],
            ),
        )

    def _timed(self):
        trigger, times = self.random.pick(
            ("at T", (0.5,)),
            ("at 1.7", (1.7,)),
            ("every 0.9", (0.9, 1.8)),
            ("every 0.75 from T", (0.5, 1.25, 2.0)),
        )
        text, action = self._action()
        return Event(f"{trigger}: {text}", action, times)

    def _triggered(self):
        x, level, once = (
            self.random.choice(self.free),
            self.random.randint(2, 5),
            self.random.maybe(0.4),
        )
        trigger, condition = self.random.pick(
            (f"{x} >= {level}", lambda s: s[x] >= level),
            (f"{x} == {level}", lambda s: s[x] == level),
            (f"{x} < {level - 1}", lambda s: s[x] < level - 1),
            (f"A + {x} > {level}", lambda s: s["A"] + s[x] > level),
        )
        text, action = self._action()
        return Event(f"{'once' if once else 'when'} {trigger}: {text}", action, (), condition, once)
