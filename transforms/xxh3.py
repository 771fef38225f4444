"""The 64-bit XXH3 hash of many rows in one call. A call of the `xxhash` library costs more than hashing a sentence.

The constants and the four cases by input size are those of the XXH3 specification, with seed 0.
"""

import numpy as np

from ..dataset.kernels import Input, Output, kernel, subroutine
from ..dataset.kernels.intrinsics import load_uint64, multiply_and_fold
from ..dataset.ragged import Array, Ragged

_SECRET = np.frombuffer(
    bytes.fromhex(
        "b8fe6c3923a44bbe7c01812cf721ad1cded46de9839097db7240a4a4b7b3671fcb79e64eccc0e578825ad07dccff7221"
        "b8084674f743248ee03590e6813a264c3c2852bb91c300cb88d0658b1b532ea371644897a20df94e3819ef46a9deacd8"
        "a8fa763fe39c343ff9dcbbc7c70b4f1d8a51e04bcdb45931c89f7ec9d9787364eac5ac8334d3ebc3c581a0fffa1363eb"
        "170ddd51b7f0da49d316552629d4689e2b16be587d47a1fc8ff8b8d17ad031ce45cb3a8f95160428afd7fbcabb4b407e"
    ),
    np.uint8,
)
_PRIME32_1, _PRIME32_2, _PRIME32_3 = map(np.uint64, (0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D))
_PRIME64_1, _PRIME64_2, _PRIME64_3 = map(np.uint64, (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9))
_PRIME64_4, _PRIME64_5 = map(np.uint64, (0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5))
_PRIME_MX1, _PRIME_MX2 = map(np.uint64, (0x165667919E3779F9, 0x9FB21C651E98DF25))
_INITIAL_LANES = np.array(
    [_PRIME32_3, _PRIME64_1, _PRIME64_2, _PRIME64_3, _PRIME64_4, _PRIME32_2, _PRIME64_5, _PRIME32_1]
)
_LOW_HALF = np.uint64(0xFFFFFFFF)


def hash_rows(rows: Ragged) -> Array:
    """Return `xxhash.xxh3_64_intdigest` of each of `rows`, whose values are bytes."""
    hashes = np.empty(len(rows), np.uint64)
    _hash_rows(rows.values, rows.offsets, hashes)
    return hashes


@kernel
def _hash_rows(data: Input[np.uint8], offsets: Input[np.int64], hashes: Output[np.uint64]) -> None:
    for row in range(len(hashes)):
        start, size = offsets[row], offsets[row + 1] - offsets[row]
        if size <= 8:
            hashes[row] = _hash_up_to_8(data, start, size)
        elif size <= 16:
            hashes[row] = _hash_up_to_16(data, start, size)
        else:
            hashes[row] = _hash_up_to_240(data, start, size) if size <= 240 else _hash_long(data, start, size)


@subroutine
def _hash_up_to_8(data: Array, start: int, size: int) -> np.uint64:
    if size >= 4:
        words = 0
        for index in range(4):
            words |= data[start + index] << 32 + 8 * index | data[start + size - 4 + index] << 8 * index
        state = np.uint64(words) ^ _read_secret(8) ^ _read_secret(16)
        state ^= (state << np.uint64(49) | state >> np.uint64(15)) ^ (state << np.uint64(24) | state >> np.uint64(40))
        state *= _PRIME_MX2
        return _xor_shift((state ^ (state >> np.uint64(35)) + np.uint64(size)) * _PRIME_MX2, 28)
    state = _read_secret(56) ^ _read_secret(64)
    if size:
        combined = data[start + size - 1] | size << 8 | data[start] << 16 | data[start + size // 2] << 24
        state = np.uint64(combined) ^ (_read_secret(0) ^ _read_secret(4)) & _LOW_HALF
    return _xor_shift(_xor_shift(_xor_shift(state, 33) * _PRIME64_2, 29) * _PRIME64_3, 32)


@subroutine
def _hash_up_to_16(data: Array, start: int, size: int) -> np.uint64:
    low = load_uint64(data, start) ^ _read_secret(24) ^ _read_secret(32)
    high = load_uint64(data, start + size - 8) ^ _read_secret(40) ^ _read_secret(48)
    swapped = np.uint64(0)
    for shift in range(0, 64, 8):
        swapped = swapped << np.uint64(8) | low >> np.uint64(shift) & np.uint64(255)
    return _avalanche(np.uint64(size) + swapped + high + multiply_and_fold(low, high))


@subroutine
def _hash_up_to_240(data: Array, start: int, size: int) -> np.uint64:
    state = np.uint64(size) * _PRIME64_1
    if size <= 128:
        for offset in range(0, (size + 1) // 2, 16):
            state += _mix_16(data, start + offset, 2 * offset)
            state += _mix_16(data, start + size - 16 - offset, 2 * offset + 16)
        return _avalanche(state)
    for offset in range(0, 128, 16):
        state += _mix_16(data, start + offset, offset)
    state = _avalanche(state)
    for offset in range(128, size - 15, 16):
        state += _mix_16(data, start + offset, offset - 125)
    return _avalanche(state + _mix_16(data, start + size - 16, 119))


@subroutine
def _hash_long(data: Array, start: int, size: int) -> np.uint64:
    """Accumulate stripes of 64 bytes in eight lanes. Only the two lanes of a pair depend on each other."""
    state, stripe_count = np.uint64(size) * _PRIME64_1, (size - 1) // 64
    for offset in range(0, 64, 16):
        lanes = _INITIAL_LANES[offset // 8], _INITIAL_LANES[offset // 8 + 1]
        for stripe in range(stripe_count):
            lanes = _accumulate(lanes, data, start + 64 * stripe + offset, 8 * (stripe & 15) + offset)
            if stripe & 15 == 15:
                lanes = _scramble(lanes[0], 128 + offset), _scramble(lanes[1], 136 + offset)
        lanes = _accumulate(lanes, data, start + size - 64 + offset, 121 + offset)
        state += multiply_and_fold(lanes[0] ^ _read_secret(11 + offset), lanes[1] ^ _read_secret(19 + offset))
    return _avalanche(state)


@subroutine
def _accumulate(
    lanes: tuple[np.uint64, np.uint64], data: Array, position: int, secret_offset: int
) -> tuple[np.uint64, np.uint64]:
    first, second = load_uint64(data, position), load_uint64(data, position + 8)
    first_keyed, second_keyed = first ^ _read_secret(secret_offset), second ^ _read_secret(secret_offset + 8)
    return (
        lanes[0] + second + (first_keyed & _LOW_HALF) * (first_keyed >> np.uint64(32)),
        lanes[1] + first + (second_keyed & _LOW_HALF) * (second_keyed >> np.uint64(32)),
    )


@subroutine
def _scramble(lane: np.uint64, secret_offset: int) -> np.uint64:
    return (_xor_shift(lane, 47) ^ _read_secret(secret_offset)) * _PRIME32_1


@subroutine
def _mix_16(data: Array, position: int, secret_offset: int) -> np.uint64:
    first = load_uint64(data, position) ^ _read_secret(secret_offset)
    return np.uint64(multiply_and_fold(first, load_uint64(data, position + 8) ^ _read_secret(secret_offset + 8)))


@subroutine
def _avalanche(state: np.uint64) -> np.uint64:
    return _xor_shift(_xor_shift(state, 37) * _PRIME_MX1, 32)


@subroutine
def _xor_shift(state: np.uint64, shift: int) -> np.uint64:
    return state ^ state >> np.uint64(shift)


@subroutine
def _read_secret(offset: int) -> np.uint64:
    return np.uint64(load_uint64(_SECRET, offset))
