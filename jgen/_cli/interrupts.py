"""Ctrl-C. JAX's and other libraries' callbacks can swallow a `KeyboardInterrupt`, so mostly none is raised."""

import contextlib
import os
import signal
from collections.abc import Iterator

STATUS, MESSAGE = 130, "Interrupted."


def exit_at_once() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _exit)


@contextlib.contextmanager
def unwinding() -> Iterator[None]:
    """While a file is being written, an interrupt must raise, so that the draft is removed."""
    numbers = (signal.SIGINT, signal.SIGTERM) if signal.getsignal(signal.SIGINT) is _exit else ()
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _exit(*_: object) -> None:
    # In a terminal, the line holds ^C and perhaps a progress bar.
    os.write(2, b"\n" * os.isatty(2) + f"jgen: {MESSAGE}\n".encode())
    os._exit(STATUS)
