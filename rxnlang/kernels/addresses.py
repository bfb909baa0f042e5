"""Calling a kernel by its address, and handing it bare pointers.

numba optimises and compiles a callee again inside each of its callers. A call by address spares
that, and lets one compiled caller serve many callees.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic


def address_of(dispatcher: Any, argument_types: tuple[Any, ...], result: Any = types.int64) -> int:
    """Compile a kernel, or load it from the cache."""
    dispatcher.compile(argument_types)
    compiled = dispatcher.overloads[argument_types]
    assert compiled.signature.return_type == result
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def _caller(result: Any) -> Any:
    def call(typing_context: Any, address: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            convention, argument_types = context.call_conv, tuple(arguments)
            function_type = convention.get_function_type(result, argument_types)
            function = builder.inttoptr(values[0], function_type.as_pointer())
            unpacked = [builder.extract_value(values[1], i) for i in range(len(argument_types))]
            return convention.call_function(builder, function, result, argument_types, unpacked)[1]

        return result(types.int64, arguments), generate

    return intrinsic(call)


# These call the kernel at an address with a tuple of arguments, of the types it was compiled for.
call_at: Callable[[int, tuple[Any, ...]], int] = _caller(types.int64)
call_for_real: Callable[[int, tuple[Any, ...]], float] = _caller(types.float64)


def _align_stack(typing_context: Any) -> Any:
    """Left to chance, half of a kernel's spilled vectors may straddle two cache lines."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # llvmlite prints an alignment only along with some other attribute.
        builder.function.attributes.add("nounwind")
        builder.function.attributes.alignstack = 64
        return context.get_dummy_value()

    return types.none(), generate


align_stack: Callable[[], None] = intrinsic(_align_stack)  # type: ignore[assignment]


def _strided(typing_context: Any, pointer: Any, start: Any, stride: Any) -> Any:
    """The endless array of pointer[start], pointer[start + stride], and so on."""
    array_type = types.Array(pointer.dtype, 1, "A")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(array_type)(context, builder)
        size, endless = (context.get_constant(types.intp, n) for n in (8, 2**40))
        data = builder.gep(values[0], [values[1]])
        step = builder.mul(values[2], size)
        context.populate_array(
            array, data=data, shape=[endless], strides=[step], itemsize=size, meminfo=None
        )
        return array._getvalue()

    return array_type(pointer, types.intp, types.intp), generate


strided: Callable[[Any, int, int], Any] = intrinsic(_strided)  # type: ignore[assignment]
