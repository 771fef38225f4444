"""The 64-bit HighwayHash, with which a Riegeli file protects its headers and chunks."""

from typing import Any

import numpy as np

from ..kernels import Input, Output, intrinsic, kernel, subroutine
from ..kernels.intrinsics import copy_elements
from ..ragged import Array, Ragged

_PACKET_BYTES = 32
_MULTIPLIERS = np.array(
    [
        [0xDBE6D5D5FE4CCE2F, 0xA4093822299F31D0, 0x13198A2E03707344, 0x243F6A8885A308D3],
        [0x3BD39E10CB0EF593, 0xC0ACF169B5F18A8C, 0xBE5466CF34E90C6C, 0x452821E638D01377],
    ],
    np.uint64,
)
_ZIPPER_ORDER = [3, 12, 2, 5, 14, 1, 15, 0, 11, 4, 10, 13, 9, 6, 8, 7]


def compute_highway_hashes(rows: Ragged, key: bytes) -> Array:
    """Return the uint64 hash of each of `rows`, which hold bytes. `key` has 32 bytes."""
    words = np.frombuffer(key, np.uint64)
    keys = np.stack([words, words << np.uint64(32) | words >> np.uint64(32)])
    initial_state = np.concatenate([_MULTIPLIERS ^ keys, _MULTIPLIERS]).ravel()
    state, packet, hashes = np.empty(16, np.uint64), np.empty(_PACKET_BYTES, np.uint8), np.empty(len(rows), np.uint64)
    _hash_rows(rows.values, rows.offsets, initial_state, state, packet, hashes)
    return hashes


@kernel
def _hash_rows(
    data: Input[np.uint8],
    offsets: Input[np.int64],
    initial_state: Input[np.uint64],
    state: Output[np.uint64],
    packet: Output[np.uint8],
    hashes: Output[np.uint64],
) -> None:
    """`state` has four vectors of four lanes: v0, v1 and their two multipliers."""
    for row in range(len(hashes)):
        copy_elements(initial_state, 0, state, 0, 16)
        stop = offsets[row + 1]
        tail_size = (stop - offsets[row]) % _PACKET_BYTES
        for position in range(offsets[row], stop - tail_size, _PACKET_BYTES):
            _update_state(state, data, position, False)
        if tail_size:
            _prepare_tail(state, packet, data, stop, tail_size)
            _update_state(state, packet, 0, False)
        for _ in range(4):
            _update_state(state, state, 0, True)
        hashes[row] = state[0] + state[4] + state[8] + state[12]


@subroutine
def _prepare_tail(state: Array, packet: Array, data: Array, stop: int, size: int) -> None:
    """Mix `size` into `state`, and fill `packet` from the `size` bytes of `data` before `stop`."""
    wrapped_mask = np.uint64(((1 << size) - 1) * 0x1_0000_0001)
    for lane in range(4):
        state[lane] += np.uint64(size * 0x1_0000_0001)
        word = state[4 + lane]  # Each of its halves is rotated left by `size` bits.
        state[4 + lane] = word << np.uint64(size) & ~wrapped_mask | word >> np.uint64(32 - size) & wrapped_mask
    for index in range(_PACKET_BYTES):
        packet[index] = 0
    odd_count = size & 3
    copy_elements(data, stop - size, packet, 0, size - odd_count)
    if size >= 16:
        copy_elements(data, stop - 4, packet, 28, 4)
    elif odd_count:
        packet[16] = data[stop - odd_count]
        packet[17] = data[stop - odd_count + (odd_count >> 1)]
        packet[18] = data[stop - 1]


@intrinsic
def _update_state(_: Any, state: Any, source: Any, index: Any, is_permuted: Any) -> Any:
    """Mix the packet at `source[index]` into `state`. Scalar code for the byte shuffles would be five times slower."""
    from llvmlite import ir
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = ir.VectorType(ir.IntType(64), 4)

        def get_pointer(array_type: Any, array: Any, element_index: Any) -> Any:
            data = context.make_array(array_type)(context, builder, array).data
            return builder.bitcast(builder.gep(data, [element_index]), lanes.as_pointer())

        def shuffle(vector: Any, order: list[int]) -> Any:
            parts = builder.bitcast(vector, ir.VectorType(ir.IntType(256 // len(order)), len(order)))
            indices = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order)
            return builder.bitcast(builder.shuffle_vector(parts, parts, indices), lanes)

        def multiply_halves(low: Any, high: Any) -> Any:
            return builder.mul(builder.and_(low, lanes([0xFFFFFFFF] * 4)), builder.lshr(high, lanes([32] * 4)))

        pointers = [get_pointer(state, arguments[0], ir.IntType(64)(start)) for start in range(0, 16, 4)]
        v0, v1, multiplier0, multiplier1 = (builder.load(pointer, align=8) for pointer in pointers)
        packet = builder.load(get_pointer(source, *arguments[1:3]), align=1)
        packet = builder.select(arguments[3], shuffle(packet, [5, 4, 7, 6, 1, 0, 3, 2]), packet)
        v1 = builder.add(v1, builder.add(multiplier0, packet))
        multiplier0 = builder.xor(multiplier0, multiply_halves(v1, v0))
        v0 = builder.add(v0, multiplier1)
        multiplier1 = builder.xor(multiplier1, multiply_halves(v0, v1))
        zipper_order = [half + byte for half in (0, 16) for byte in _ZIPPER_ORDER]
        v0 = builder.add(v0, shuffle(v1, zipper_order))
        v1 = builder.add(v1, shuffle(v0, zipper_order))
        for vector, pointer in zip([v0, v1, multiplier0, multiplier1], pointers, strict=True):
            builder.store(vector, pointer, align=8)

    return types.void(state, source, types.int64, types.boolean), generate
