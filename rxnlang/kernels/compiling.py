"""The decorators that compile kernels, and their cache on disk.

numba's own cache misses a change in a helper from another file, cannot hold generated source, and
trusts what it reads. Here each entry is one checksummed file, named by a hash of all that went in.
"""

import hashlib
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.extending import register_jitable
from platformdirs import user_cache_path

from rxnlang.support.files import whole_file
from rxnlang.support.notices import announce_compile

F = TypeVar("F", bound=Callable[..., Any])

# Without reference counts, passing an array costs nothing; in return, nothing may allocate.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_SECONDS_BETWEEN_LOOKS = 0.05


def kernel(function: F | None = None, /, **options: Any) -> Any:
    """Compile on first use, release the GIL, and keep the machine code on disk.

    Pass `_nrt=True` for a kernel that makes arrays.
    """

    def compile_later(function: F) -> Any:
        chosen = {**_OPTIONS, "nogil": True, "no_cfunc_wrapper": True, **options}
        dispatcher = numba.njit(**chosen)(function)
        dispatcher._cache = _DiskCache(function, chosen)
        dispatcher.compile = partial(_off_main_thread, dispatcher.compile)
        return dispatcher

    return compile_later(function) if function else compile_later


def _off_main_thread(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    """Python drops a Ctrl-C that lands in a callback or a finaliser, and numba is full of them."""
    if (
        threading.current_thread() is not threading.main_thread()
        or global_compiler_lock.is_locked()
    ):
        return compile_for(signature)
    pool = ThreadPoolExecutor(1, thread_name_prefix="rxnlang")
    try:
        compiled = pool.submit(compile_for, signature)
        while not wait([compiled], _SECONDS_BETWEEN_LOOKS).done:
            pass
        return compiled.result()
    finally:
        pool.shutdown(wait=False)


def helper(function: F) -> F:
    """Make a function callable from kernels, on the CPU and the GPU. It stays plain Python too."""
    return cast(F, register_jitable(forceinline=False, **_OPTIONS)(function))


def inlined(function: F) -> F:
    """A `helper` that is always merged into its caller, for hot loops."""
    return cast(F, register_jitable(forceinline=True, **_OPTIONS)(function))


def cache_folder() -> Path:
    chosen = os.environ.get("RXNLANG_CACHE_DIR")
    return Path(chosen) if chosen else user_cache_path("rxnlang", appauthor=False)


def is_compiled(dispatcher: Any, signature: tuple[Any, ...]) -> bool:
    """Whether a kernel is ready for these argument types, in memory or on disk."""
    if signature in dispatcher.overloads:
        return True
    return os.path.isfile(dispatcher._cache.path(signature, dispatcher.targetctx))


class _DiskCache(NullCache):
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._function, self._options = function, options

    def path(self, signature: Any, context: Any) -> Path:
        arguments = getattr(signature, "args", signature)
        ingredients = (
            sys.version,
            numba.__version__,
            llvmlite.__version__,
            np.__version__,
            context.codegen().magic_tuple(),
            self._options,
            os.environ.get("NUMBA_BOUNDSCHECK"),
            [_describe_type(argument) for argument in arguments],
            list(_ingredients(self._function, set())),
        )
        digest = hashlib.sha256(repr(ingredients).encode()).hexdigest()[:32]
        return cache_folder() / f"{self._function.__name__}-{digest}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            stored = self.path(signature, context).read_bytes()
        except OSError:
            stored = b""
        checksum, payload = stored[:32], stored[32:]
        if hashlib.sha256(payload).digest() != checksum:
            # A model's own generated kernel is brief, and comes in the midst of other work.
            if self._function.__module__.startswith("rxnlang."):
                announce_compile()
            return None
        # Loading needs only numba's runtime, not the half second of imports that compiling does.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            return
        payload = serialize.dumps(result._reduce())
        path = self.path(signature, result.target_context)
        # A read-only or full disk costs only another compile.
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with whole_file(path) as scratch:
                scratch.write_bytes(hashlib.sha256(payload).digest() + payload)


def _describe_type(argument: Any) -> Any:
    if hasattr(argument, "instance_class"):
        members = zip(argument.fields, map(_describe_type, argument.types), strict=True)
        return argument.instance_class.__module__, list(members)
    return str(argument)


def _ingredients(value: Any, seen: set[int]) -> Iterator[Any]:
    """The code and constants that compiling `value` takes in, however indirectly."""
    value = getattr(value, "py_func", None) or getattr(value, "_defn", value)
    if isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, bool | int | float | str | tuple | np.generic):
        yield value
    elif isinstance(value, type):
        yield getattr(value, "_fields", value.__name__)
    elif isinstance(value, FunctionType) and id(value) not in seen:
        seen.add(id(value))
        yield value.__module__, value.__qualname__, value.__defaults__
        if not value.__module__.startswith(("numpy", "numba")):
            yield from _code_ingredients(value.__code__, value.__globals__, seen)
            for cell in value.__closure__ or ():
                yield from _ingredients(cell.cell_contents, seen)


def _code_ingredients(code: CodeType, scope: dict[str, Any], seen: set[int]) -> Iterator[Any]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_ingredients(constant, scope, seen)
        else:
            yield constant
    for name in code.co_names:
        used = scope.get(name)
        if isinstance(used, ModuleType) and used.__name__.startswith("rxnlang"):
            for attribute in code.co_names:
                yield from _ingredients(vars(used).get(attribute), seen)
        else:
            yield from _ingredients(used, seen)
