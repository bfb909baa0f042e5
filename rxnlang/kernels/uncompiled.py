"""Kernels as plain Python, with the arithmetic that they have when compiled."""

import math
from collections.abc import Callable
from functools import cache, wraps
from types import FunctionType, ModuleType
from typing import TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., object])

_WITH_A_DOMAIN = (
    *("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "pow", "fmod"),
    *("sin", "cos", "tan", "asin", "acos", "sinh", "cosh", "acosh", "atanh"),
)


@cache
def ieee_math() -> ModuleType:
    """`math`, except that an argument out of range gives NaN or inf, and does not raise."""
    from scipy import special

    module = ModuleType("ieee_math")
    vars(module).update({**vars(math), "__name__": module.__name__})
    vars(module).update({name: getattr(np, name) for name in _WITH_A_DOMAIN})
    vars(module).update(gamma=special.gamma, lgamma=special.gammaln)
    return module


class _Globals(dict[str, object]):
    """A module's names, also those that it defines later, with `math` replaced."""

    def __init__(self, names: dict[str, object]) -> None:
        super().__init__(math=ieee_math(), __builtins__=names["__builtins__"])
        self._names = names

    def __missing__(self, name: str) -> object:
        return self._names[name]


def uncompiled(function: F) -> F:
    """A function that neither raises nor warns where machine code would give NaN, or wrap."""
    scope, defaults = _Globals(function.__globals__), function.__defaults__
    copy = FunctionType(function.__code__, scope, None, defaults, function.__closure__)
    return cast(F, wraps(function)(np.errstate(all="ignore")(copy)))
