"""The runtime's own functions, compiled for a GPU. Importing this needs numba-cuda.

A function is ported by giving its code other globals: the ports of the functions that it calls,
and stand-ins for the few things that a GPU lacks. So there is one copy of the logic.
"""

import math
from collections.abc import Callable
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import cuda

from rxnlang.runtime.driver import attend

# numba's simulator runs kernels as plain Python, one thread of Python for each of the GPU's.
IS_SIMULATED = bool(cuda.config.ENABLE_CUDASIM)
BLOCK_THREADS = 2 if IS_SIMULATED else 128


def _module(name: str, base: ModuleType, **replaced: Any) -> ModuleType:
    module = ModuleType(name)
    vars(module).update({**vars(base), **replaced, "__name__": name})
    return module


if IS_SIMULATED:
    # As on a GPU, and unlike in `math`, an argument out of range gives NaN.
    _ALIKE = {key: getattr(np, key) for key in vars(math) if key[0] != "_" and hasattr(np, key)}
    _STAND_INS = {math: _module("device_math", math, **_ALIKE)}
    multiply = np.multiply
else:
    _ROUNDING = {key: getattr(cuda.libdevice, key) for key in ("floor", "ceil", "rint")}
    _STAND_INS = {np: _module("device_numpy", np, **_ROUNDING)}
    # This product is never fused with a sum. Fused, 1 - 0.1*10 would be a negative rate.
    multiply = cuda.libdevice.dmul_rn


def gpu_kernel(function: Callable[..., None], attendant: Any = None) -> Any:
    """Port a kernel and all that it calls. `driver.attend` becomes a call of the `attendant`."""
    # Left alone, the driver's rare work would claim registers that the hot loop has no use for.
    options = {} if IS_SIMULATED else {"max_registers": 128, "lto": False}
    return cuda.jit(**options)(_with_ported_globals(function, attendant))


@cache
def _port(function: Any, attendant: Any) -> Any:
    ported = _with_ported_globals(function, attendant)
    return ported if IS_SIMULATED else cuda.jit(device=True)(ported)


def _with_ported_globals(function: Any, attendant: Any) -> FunctionType:
    scope = dict(function.__globals__)
    for name in scope.keys() & function.__code__.co_names:
        value = attendant if scope[name] is attend else scope[name]
        value = getattr(value, "py_func", value)
        if isinstance(value, ModuleType):
            scope[name] = _STAND_INS.get(value, value)
        elif isinstance(value, FunctionType) and value.__module__.startswith("rxnlang"):
            # Only a caller of `attend` differs between attendants.
            scope[name] = _port(value, attendant if "attend" in value.__code__.co_names else None)
    return FunctionType(function.__code__, scope, function.__name__, function.__defaults__)
