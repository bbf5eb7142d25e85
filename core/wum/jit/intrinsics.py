"""Word-sized and SIMD access to bytes, for kernels only.

Numba does not expose the four instructions that this needs, so they are written in LLVM IR, which
compiles to the best form for each processor. Called from Python, they raise NotImplementedError.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import extending, types
from numba.core import cgutils

from wum.jit.decorators import inlined
from wum.jit.types import ByteArray, int64

VECTOR_BYTES = 64
"""The number of bytes that must be readable from every offset in a text, including its end."""

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

_PREFETCH_BYTES = 32 << 10  # Hardware prefetching does not predict jumps from field to field.
_LOW_BYTE_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)

_intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic


def _emit_load(ir_type: Any, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    address = builder.gep(array.data, [arguments[1]])
    return builder.load(builder.bitcast(address, ir_type.as_pointer()), align=1)


@_intrinsic
def _load_word(_: Any, data: Any, offset: Any) -> Any:
    return types.uint64(data, types.int64), partial(_emit_load, ir.IntType(64))


@_intrinsic
def _find_in_vector(_: Any, data: Any, offset: Any, byte: Any) -> Any:
    """Return the index of `byte` in the VECTOR_BYTES from `offset`, or VECTOR_BYTES if absent."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, indices = (ir.VectorType(ir.IntType(bits), VECTOR_BYTES) for bits in (8, 32))
        first_lane = builder.insert_element(vector(None), arguments[2], ir.IntType(32)(0))
        broadcast = builder.shuffle_vector(first_lane, first_lane, indices(None))
        text = _emit_load(vector, context, builder, signature, arguments)
        matches = builder.icmp_unsigned("==", text, broadcast)
        return builder.cttz(builder.bitcast(matches, ir.IntType(VECTOR_BYTES)), ir.IntType(1)(0))

    return types.int64(data, types.int64, types.uint8), emit_ir


@_intrinsic
def _prefetch_byte(_: Any, data: Any, offset: Any) -> Any:
    """Hint that `data[offset]` will be read. `offset` may be out of bounds."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        address, int32 = builder.gep(array.data, [arguments[1]]), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        prefetch = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(prefetch, [address, int32(0), int32(2), int32(1)])  # Read, into L2, as data.

    return types.void(data, types.int64), emit_ir


@_intrinsic
def _mix_words(_: Any, left: Any, right: Any) -> Any:
    """Return the XOR of the high and low halves of the 128-bit product of `left` and `right`."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.mul(*(builder.zext(value, ir.IntType(128)) for value in arguments))
        high_half = builder.lshr(product, ir.IntType(128)(64))
        return builder.trunc(builder.xor(product, high_half), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), emit_ir


@inlined
def byte_at(data: ByteArray, offset: int) -> int:
    """Return `data[offset]`, without Numba's test for a negative index."""
    return int64(data[np.uint64(offset)])


@inlined
def word_at(data: ByteArray, offset: int) -> np.uint64:
    """Return the 8 bytes from `data[offset]` as a little-endian integer."""
    _ = data[offset + 7]  # A bounds check, optimized away unless Numba enables those.
    word: np.uint64 = _load_word(data, offset)
    return word


@inlined
def find_byte(data: ByteArray, byte: int, start: int, end: int) -> int:
    """Return the offset of the first `byte` in `data[start:end]`, or `end` if there is none."""
    while start < end:
        _ = data[start + VECTOR_BYTES - 1]
        _prefetch_byte(data, start + _PREFETCH_BYTES)
        index: int = _find_in_vector(data, start, byte)
        if index < VECTOR_BYTES:
            return min(start + index, end)
        start += VECTOR_BYTES
    return end


@inlined
def hash_bytes(data: ByteArray, start: int, end: int, seed: np.uint64) -> np.uint64:
    """Return a 64-bit hash of `data[start:end]`, by a variant of wyhash.

    Collisions cannot be constructed without `seed`, but a hash may reveal `seed`.
    """
    secret, state = _mix_words(seed, HASH_MULTIPLIER), seed + np.uint64(end - start)
    while end - start > 16:
        _prefetch_byte(data, start + _PREFETCH_BYTES)
        state = _mix_words(word_at(data, start) ^ secret, word_at(data, start + 8) ^ state)
        start += 16
    low_word = word_at(data, start) & _LOW_BYTE_MASKS[np.uint64(min(end - start, 8))]
    high_word = word_at(data, start + 8) & _LOW_BYTE_MASKS[np.uint64(max(end - start - 8, 0))]
    digest: np.uint64 = _mix_words(low_word ^ secret, high_word ^ state)
    return digest
