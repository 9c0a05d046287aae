"""Compile numba kernels, and expose two CPU instructions that numba lacks.

Kernels are compiled on first use, cached on disk, and release the GIL. numba keys its cache by the
kernel's own file, so delete the `__pycache__` directories after editing this module.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pickle import UnpicklingError
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, overload

# A function that numba compiles, or its dispatcher. numba infers the types from each call.
type Kernel = Callable[..., Any]
# The signature of an intrinsic, and the function that emits its LLVM instructions.
type _IntrinsicDefinition = tuple[Signature, Callable[..., ir.Value | None]]

# The arguments of llvm.prefetch after the address: for reading, with maximum temporal locality,
# into the data cache.
_PREFETCH_FLAGS = 0, 3, 1


class _RecoveringCache(FunctionCache):
    """numba's disk cache, except that a kernel is compiled again if its files are damaged."""

    def load_overload(self, signature: Signature, context: BaseContext) -> object:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise any error.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Signature, result: object) -> None:
        # The disk may be full, or the index damaged and read-only. The kernel works regardless.
        with suppress(OSError, EOFError, UnpicklingError):
            super().save_overload(signature, result)


def jit_kernel(function: Kernel, **options: object) -> Kernel:
    """Compile `function` with `numba.njit`, with a disk cache and without the GIL."""
    njit_options: dict[str, Any] = {
        **options,
        "nogil": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
    }
    dispatcher: Any = numba.njit(**njit_options)(function)
    with suppress(RuntimeError):  # Neither the package nor the user's cache directory is writable.
        dispatcher._cache = _RecoveringCache(function)
    return dispatcher


def jit_reassociating_kernel(function: Kernel) -> Kernel:
    """Compile `function` like `jit_kernel`, and let LLVM reorder its sums to vectorize them.

    Unlike `fastmath=True`, this preserves the semantics of NaN.
    """
    return jit_kernel(function, fastmath={"reassoc"})


def find_lowest_bit(mask: int) -> int:
    """Return the index of the lowest set bit of a nonzero `mask`; one instruction in a kernel."""
    return (int(mask) & -int(mask)).bit_length() - 1


@intrinsic
def _count_trailing_zeros(typing_context: Context, mask: types.Integer) -> _IntrinsicDefinition:
    """Define the `llvm.cttz` intrinsic, whose result is undefined for a `mask` of 0."""

    def generate_code(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        is_zero_undefined = context.get_constant(numba.boolean, True)
        return builder.cttz(arguments[0], is_zero_undefined)

    return mask(mask), generate_code


@overload(find_lowest_bit, strict=False)
def _overload_find_lowest_bit(mask: types.Integer) -> Kernel:
    instruction: Any = _count_trailing_zeros  # Its callers omit `typing_context`.
    return lambda mask: instruction(mask)


def prefetch_element(array: np.ndarray, index: int) -> None:
    """Prefetch the element at flat `index` of a contiguous `array`; a no-op outside a kernel."""


@intrinsic
def _prefetch_address(
    typing_context: Context, array: types.Array, index: types.Integer
) -> _IntrinsicDefinition:
    """Define the `llvm.prefetch` intrinsic for the address of `array[index]`."""

    def generate_code(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> None:
        array_value, index_value = arguments
        data = context.make_array(signature.args[0])(context, builder, array_value).data
        address = builder.bitcast(builder.gep(data, [index_value]), cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in _PREFETCH_FLAGS]
        parameter_types = [cgutils.voidptr_t, *(flag.type for flag in flags)]
        function_type = ir.FunctionType(ir.VoidType(), parameter_types)
        prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(prefetch, [address, *flags])

    return numba.void(array, index), generate_code


@overload(prefetch_element, strict=False)
def _overload_prefetch_element(array: types.Array, index: types.Integer) -> Kernel:
    instruction: Any = _prefetch_address  # Its callers omit `typing_context`.
    return lambda array, index: instruction(array, index)
