"""A compiled fast path that computes the network ids of IP addresses in canonical form.

With `wum.net.addresses.parse_address` alone, `wum run` takes 27% longer on 5 million lines.
"""

import numpy as np

from wum.columnar.lines import Lines
from wum.jit.decorators import inlined, kernel
from wum.jit.intrinsics import byte_at
from wum.jit.types import ByteArray, Int64Array, IntArray, int64

_DIGIT_VALUES = np.array([b"0123456789abcdef".find(byte) for byte in range(256)])
_DOT, _COLON = b".:"


def scan_network_ids(addresses: Lines) -> Int64Array:
    """Return the network id of each of `addresses`, or 0 if it may not be in canonical form."""
    return _scan_addresses(addresses.data, addresses.starts, addresses.ends)


@kernel
def _scan_addresses(data: ByteArray, starts: IntArray, ends: IntArray) -> Int64Array:
    network_ids = np.empty(len(starts), np.int64)
    for row in range(len(starts)):
        start, end = int64(starts[row]), int64(ends[row])
        network_ids[row] = _scan_address(data, start, end, False) or _scan_address(
            data, start, end, True
        )
    return network_ids


@inlined
def _scan_address(data: ByteArray, offset: int, end: int, is_ipv6: bool) -> int:
    separator, base, group_modulus, max_groups = (
        (_COLON, 16, 65536, 8) if is_ipv6 else (_DOT, 10, 256, 4)
    )
    network_id, group_count, is_compressed = 1, 0, False
    while offset <= end:
        start, group_value = offset, 0
        while (
            offset < end
            and 0 <= _DIGIT_VALUES[byte_at(data, offset)] < base
            and group_value < group_modulus
        ):
            group_value = group_value * base + _DIGIT_VALUES[byte_at(data, offset)]
            offset = offset + 1
        if offset == start or group_value >= group_modulus:
            return 0
        if offset < end and byte_at(data, offset) != separator:
            return 0
        # A leading zero is not canonical, and an IPv6 zero group may have to be written as `::`.
        if _DIGIT_VALUES[byte_at(data, start)] == 0 and (is_ipv6 or offset > start + 1):
            return 0
        network_id = network_id * group_modulus + group_value if group_count < 3 else network_id
        group_count, offset = group_count + 1, offset + 1
        may_compress = is_ipv6 and group_count >= 3 and not is_compressed
        if may_compress and offset < end and byte_at(data, offset) == separator:
            is_compressed, offset = True, offset + 1
    is_complete = group_count <= max_groups - 2 if is_compressed else group_count == max_groups
    return network_id if is_complete else 0
