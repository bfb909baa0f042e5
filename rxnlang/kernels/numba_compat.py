"""Every name of numba's that is not public. pyproject.toml bounds the versions that have them.

Should the ones for caching be missing or changed, kernels are compiled anew in each process.
"""

import pickle
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numba

try:
    from numba.core import serialize
    from numba.core.caching import NullCache
    from numba.core.compiler import CompileResult
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.runtime import rtsys
except ImportError:
    CAN_CACHE = False
else:
    CAN_CACHE = hasattr(CompileResult, "_reduce") and hasattr(CompileResult, "_rebuild")

JIT_IS_DISABLED = bool(numba.config.DISABLE_JIT)  # type: ignore[attr-defined]
# Without reference counts, passing an array costs nothing; in return, nothing may allocate.
NO_REFERENCE_COUNTS = {"_nrt": False}

Signature = tuple[numba.types.Type, ...]
# What numba makes of a function: it has no annotations.
Dispatcher = Any
_CHANGED_INTERFACE = (AttributeError, ImportError, TypeError)


class Store(Protocol):
    """Keeps machine code, by the types of the arguments and a description of the processor."""

    def holds(self, signature: Signature, processor: object) -> bool: ...
    def load(self, signature: Signature, processor: object) -> bytes | None: ...
    def save(self, signature: Signature, processor: object, code: bytes) -> None: ...


class _Cache:
    """What a dispatcher asks of its cache."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def __getattr__(self, name: str) -> object:
        return getattr(NullCache(), name)

    def load_overload(self, signature: Any, context: Any) -> object:
        try:
            code = self.store.load(*_key(signature, context))
            if code is None:
                return None
            # Loading needs only the runtime, not the half second of imports that compiling does.
            rtsys.initialize(context)
            return CompileResult._rebuild(context, *pickle.loads(code))
        except _CHANGED_INTERFACE:
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            if not result.library.has_dynamic_globals:
                code = serialize.dumps(result._reduce())
                self.store.save(*_key(signature, result.target_context), code)
        except _CHANGED_INTERFACE:
            return


def _key(signature: Any, context: Any) -> tuple[Signature, object]:
    return tuple(getattr(signature, "args", signature)), context.codegen().magic_tuple()


def use_store(dispatcher: Dispatcher, store: Store) -> None:
    if CAN_CACHE:
        dispatcher._cache = _Cache(store)


def is_stored(dispatcher: Dispatcher, signature: Signature) -> bool:
    cache = getattr(dispatcher, "_cache", None)
    return isinstance(cache, _Cache) and cache.store.holds(*_key(signature, dispatcher.targetctx))


def compile_through(dispatcher: Dispatcher, wrapper: Callable[..., object]) -> None:
    """Have each compile, unless it is inside another, go by `wrapper(compile, signature)`."""
    if CAN_CACHE:
        dispatcher.compile = partial(_unless_nested, wrapper, dispatcher.compile)


def _unless_nested(
    wrapper: Callable[..., object], compile_for: Callable[[Signature], object], signature: Signature
) -> object:
    if global_compiler_lock.is_locked():
        return compile_for(signature)
    return wrapper(compile_for, signature)


def definition(value: object) -> object:
    """The Python function behind a kernel or an intrinsic. Anything else is given back."""
    return getattr(value, "py_func", None) or getattr(value, "_defn", value)


def machine_address(dispatcher: Dispatcher, signature: Signature) -> int:
    compiled = dispatcher.overloads[signature]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def call_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Generate a call, by numba's own convention, of an address with a tuple of arguments."""
    result, argument_types = signature.return_type, tuple(signature.args[1])
    function_type = context.call_conv.get_function_type(result, argument_types)
    function = builder.inttoptr(values[0], function_type.as_pointer())
    unpacked = [builder.extract_value(values[1], i) for i in range(len(argument_types))]
    return context.call_conv.call_function(builder, function, result, argument_types, unpacked)[1]


def array_value(array: Any) -> Any:
    """What generated code passes around for an array that `context.make_array` has built."""
    return array._getvalue()
