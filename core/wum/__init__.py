"""How people really move through a site, from its access logs.

The public names are those of `wum.public`. They load on first use, so that `wum --help` does not
wait for Polars and Numba.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wum.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # `from wum import errors` calls this before it looks for a submodule.
        if find_spec(f"wum.{name}") or not hasattr(import_module("wum.public"), name):
            raise AttributeError(f"module 'wum' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module("wum.public"), name))

    def __dir__() -> list[str]:
        return list(import_module("wum.public").__all__)
