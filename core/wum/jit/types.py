"""Types for annotating arrays and the integers in kernels."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

BoolArray = NDArray[np.bool_]
ByteArray = NDArray[np.uint8]
FloatArray = NDArray[np.float64]
IntArray = NDArray[np.integer[Any]]
"""Integers of a width that depends on the caller or on the data."""

Int32Array = NDArray[np.int32]
Int64Array = NDArray[np.int64]
UInt32Array = NDArray[np.uint32]
UInt64Array = NDArray[np.uint64]

int64 = cast(Callable[[Any], int], np.int64)
"""Widens an integer in a kernel. To a type checker, the result is an int."""
