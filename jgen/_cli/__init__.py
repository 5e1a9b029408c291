"""The `jgen` command. Nothing slow is imported until a command runs."""

import io
import os
import sys
from collections.abc import Sequence

from jgen._cli import interrupts
from jgen._cli.advice import for_the_command
from jgen._cli.text import printable

_EXTRAS = {
    *("dateutil", "duckdb", "matplotlib", "narwhals", "pyarrow", "python_calamine"),
    *("regex", "rich", "sklearn", "typer", "xlsxwriter"),
}


class _WithoutFrames:
    """PyArrow and DuckDB import pandas wherever it is installed, to see whether a list is one of its objects."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in ("pandas", "polars"):
            raise ModuleNotFoundError(f"The command does not use {name}.", name=name)


def main() -> None:
    interrupts.exit_at_once()
    sys.meta_path.insert(0, _WithoutFrames())
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A report must not fail for a name that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    if status:
        # What could not be written must not fail again, with a traceback, as Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    try:
        from jgen._cli.app import invoke

        status = invoke(list(arguments))
        sys.stdout.flush()
        return _fail(interrupts.MESSAGE, status) if status == interrupts.STATUS else status
    except KeyboardInterrupt:
        return _fail(interrupts.MESSAGE, interrupts.STATUS)
    except BrokenPipeError:
        return 141
    except OSError as error:
        return _fail(": ".join(str(part) for part in (error.filename, error.strerror or error) if part))
    except ValueError as error:
        return _fail(for_the_command(str(error)))
    except MemoryError:
        return _fail("Out of memory. Choose a smaller model, or ignore the columns that have the most values.")
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _EXTRAS:
            raise
        return _fail(f'The command needs {error.name}. In the jgen checkout, run: pip install ".[cli]"')


def _fail(message: str, status: int = 1) -> int:
    print(f"jgen: {printable(message)}", file=sys.stderr)
    return status
