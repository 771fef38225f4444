"""Machine operations that Numba does not expose. Indices count elements of the array, and words are little-endian."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import intrinsic

_CRC32C_POLYNOMIAL = 0x82F63B78


@intrinsic
def load_uint64(_: Any, array: Any, index: Any) -> Any:
    """Return the 8 bytes that start at `array[index]`."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _get_pointer(context, builder, array, *arguments)
        return builder.load(builder.bitcast(pointer, context.get_value_type(types.uint64).as_pointer()), align=1)

    return types.uint64(array, types.int64), generate


@intrinsic
def store_uint64(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Overwrite the 8 bytes that start at `array[index]` with `value`."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, array, *arguments[:2])
        builder.store(arguments[2], builder.bitcast(pointer, arguments[2].type.as_pointer()), align=1)

    return types.void(array, types.int64, types.uint64), generate


@intrinsic
def copy_elements(_: Any, source: Any, source_index: Any, target: Any, target_index: Any, count: Any) -> Any:
    """Copy `count` elements between two arrays of one dtype. The ranges must not overlap."""
    from numba import types
    from numba.core import cgutils

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source_pointer = _get_pointer(context, builder, source, *arguments[:2])
        target_pointer = _get_pointer(context, builder, target, *arguments[2:4])
        cgutils.raw_memcpy(builder, target_pointer, source_pointer, arguments[4], source.dtype.bitwidth // 8)

    return types.void(source, types.int64, target, types.int64, types.int64), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the processor's cache."""
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(_get_pointer(context, builder, array, *arguments), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, *map(cgutils.int32_t, (0, 3, 1))])  # For reading, into all levels, as data.

    return types.void(array, types.int64), generate


@intrinsic
def match_64_bytes(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Return a uint64 whose bit i is set if the byte `array[index + i]` equals `value`."""
    from llvmlite import ir
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type, index_type = ir.VectorType(ir.IntType(8), 64), ir.IntType(32)
        pointer = builder.bitcast(_get_pointer(context, builder, array, *arguments[:2]), vector_type.as_pointer())
        values = builder.insert_element(vector_type(None), arguments[2], index_type(0))
        values = builder.shuffle_vector(values, values, ir.VectorType(index_type, 64)(None))
        return builder.bitcast(builder.icmp_unsigned("==", builder.load(pointer, align=1), values), ir.IntType(64))

    return types.uint64(array, types.int64, types.uint8), generate


@intrinsic
def count_trailing_zeros(_: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of the uint64 `word`, or 64 if there is none."""
    from numba import types
    from numba.core import cgutils

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.uint64), generate


@intrinsic
def multiply_and_fold(_: Any, first: Any, second: Any) -> Any:
    """Return the XOR of the two halves of the 128-bit product of two uint64."""
    from llvmlite import ir
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.mul(*(builder.zext(argument, ir.IntType(128)) for argument in arguments))
        return builder.trunc(builder.xor(product, builder.lshr(product, product.type(64))), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), generate


@intrinsic
def update_crc32c(_: Any, crc: Any, word: Any) -> Any:
    """Return the CRC-32C state `crc` after the 8 bytes of `word`, with the processor's instruction if it has one."""
    from llvmlite import ir
    from numba import types
    from numba.core import cgutils

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        triple, _, features = context.codegen().magic_tuple()
        if triple.startswith("x86_64") and "+crc32" in features.split(","):
            name, state_type = "llvm.x86.sse42.crc32.64.64", ir.IntType(64)
        elif triple.startswith(("aarch64", "arm64")) and "+crc" in features.split(","):
            name, state_type = "llvm.aarch64.crc32cx", ir.IntType(32)
        else:
            return context.compile_internal(builder, _update_crc32c_with_table, signature, arguments)
        function_type = ir.FunctionType(state_type, [state_type, ir.IntType(64)])
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        state = builder.call(function, [builder.trunc(arguments[0], state_type), arguments[1]])
        return builder.zext(state, ir.IntType(64))

    return types.int64(types.int64, types.int64), generate


def _compute_crc32c_table() -> NDArray[np.int64]:
    """Return, in row i, the effect of each value of a word's byte i on the state."""
    table, states = np.zeros((8, 256), np.int64), np.arange(256)
    for bit_index in range(64):
        table[7 - bit_index // 8] = states = states >> 1 ^ (states & 1) * _CRC32C_POLYNOMIAL
    return table


_CRC32C_TABLE = _compute_crc32c_table()


def _update_crc32c_with_table(crc: int, word: int) -> int:
    state = 0
    for index in range(8):
        state ^= _CRC32C_TABLE[index, (word ^ crc) >> 8 * index & 255]
    return state


def _get_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])
