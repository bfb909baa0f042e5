"""Calling a kernel by its address.

numba optimises and compiles a callee again inside each of its callers. A call by address spares
that, and lets one compiled caller serve many callees.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic


def address_of(dispatcher: Any, argument_types: tuple[Any, ...]) -> int:
    """Compile a kernel that returns an integer, or load it from the cache."""
    dispatcher.compile(argument_types)
    compiled = dispatcher.overloads[argument_types]
    assert compiled.signature.return_type == types.int64
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def _call_at(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the kernel at an address with a tuple of arguments, of the types it was compiled for."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, argument_types = context.call_conv, tuple(arguments)
        function_type = convention.get_function_type(types.int64, argument_types)
        function = builder.inttoptr(values[0], function_type.as_pointer())
        unpacked = [builder.extract_value(values[1], i) for i in range(len(argument_types))]
        return convention.call_function(builder, function, types.int64, argument_types, unpacked)[1]

    return types.int64(types.int64, arguments), generate


call_at: Callable[[int, tuple[Any, ...]], int] = intrinsic(_call_at)  # type: ignore[assignment]


def _align_stack(typing_context: Any) -> Any:
    """Left to chance, half of a kernel's spilled vectors may straddle two cache lines."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # llvmlite prints an alignment only along with some other attribute.
        builder.function.attributes.add("nounwind")
        builder.function.attributes.alignstack = 64
        return context.get_dummy_value()

    return types.none(), generate


align_stack: Callable[[], None] = intrinsic(_align_stack)  # type: ignore[assignment]
