"""The entry point, which prepares the process before any library is imported."""

import errno
import io
import os
import signal
import sys
from typing import Any, NoReturn

from wum.cli.runtime_tuning import tune_process


def main() -> NoReturn:
    _replace_closed_streams()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    _install_exit_handlers()
    with tune_process():
        from wum.cli.app import run_app

        run_app()


class _ClosedStream(io.RawIOBase):
    """Raises OSError on use, so that only a command that needs the stream `name` fails."""

    def __init__(self, name: str) -> None:
        self._error = OSError(errno.EBADF, "it is closed", name)

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> NoReturn:
        raise self._error

    def write(self, data: Any) -> int:
        if data:
            raise self._error
        return 0


def _replace_closed_streams() -> None:
    """Replace each standard stream that is None because its descriptor is closed, as by `>&-`."""
    # Occupy descriptors 0 to 2, or a library's message could be written into a file that wum opens.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    if not sys.stdin:
        sys.stdin = io.TextIOWrapper(io.BufferedReader(_ClosedStream("standard input")))
    if not sys.stdout:
        stream: Any = _ClosedStream("standard output")
        sys.stdout = io.TextIOWrapper(stream, "utf-8", write_through=True)
    if not sys.stderr:
        sys.stderr = os.fdopen(2, "w", errors="backslashreplace", closefd=False)


def _install_exit_handlers() -> None:
    """Unwind the stack on SIGTERM and SIGHUP as on Ctrl-C, which removes temporary files."""
    for signum in signal.Signals:
        if signum.name in ("SIGTERM", "SIGHUP") and signal.getsignal(signum) == signal.SIG_DFL:
            signal.signal(signum, lambda number, _: sys.exit(128 + number))
