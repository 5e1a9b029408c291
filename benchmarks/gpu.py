"""`python -m benchmarks.gpu`: every check and measurement for a GPU, within eight minutes."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import tables
from benchmarks.__main__ import make_parser

CONFIG = Path("configs/bench-gpu.toml")

_LAST_START_MINUTES, _STOP_SECONDS = 6.5, 470
# The first lets scikit-learn take PyTorch tensors. The second leaves PyTorch some of the card's memory.
_ENVIRONMENT = {"SCIPY_ARRAY_API": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def main(arguments: Sequence[str], stop_seconds: float = _STOP_SECONDS) -> int:
    """Takes the options of `python -m benchmarks`, and runs it as a child that can be stopped in mid-row."""
    arguments = [str(CONFIG), "--minutes", str(_LAST_START_MINUTES), *arguments]
    results = make_parser().parse_args(arguments).out / f"{CONFIG.stem}.json"
    command = [sys.executable, "-m", "benchmarks", *arguments]
    try:
        return subprocess.run(command, env=os.environ | _ENVIRONMENT, timeout=stop_seconds).returncode
    except subprocess.TimeoutExpired:
        print(f"Stopped after {stop_seconds} s. Run the rows that were not reached with --only.", file=sys.stderr)
        if results.exists():
            print(tables.section(json.loads(results.read_text(encoding="utf-8"))))
        return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
