"""Decorators that compile functions with Numba."""

import gc
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_NJIT_OPTIONS: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile `function` on first use. It runs without the GIL, and without bounds checks.

    The machine code is cached beside the source or, if that is read-only, in the user's cache.
    """
    compiled: Any = numba.njit(**_NJIT_OPTIONS)(function)
    with suppress(RuntimeError):  # No cache directory is writable, as for a service account.
        compiled.enable_caching()
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """Inline `function` into the kernels that call it. It cannot allocate arrays.

    Numba's runtime is disabled, since counting references to the arguments can take longer than
    the function itself.
    """
    return register_jitable(forceinline=True, _nrt=False)(function)


@cache
def _log_compilation_once() -> None:
    logging.getLogger("wum").info("Compiling for this machine. Later runs start faster.")


class _CompileListener(event.Listener):
    _depth = 0  # Compilations nest, and Numba's lock allows only one thread to compile.

    def on_start(self, _: event.Event) -> None:
        self._depth += 1
        _log_compilation_once()

    def on_end(self, _: event.Event) -> None:
        self._depth -= 1
        if not self._depth:
            gc.collect(1)  # The compiler's reference cycles would exceed a small memory limit.


event.register("numba:compile", _CompileListener())
