"""`python -m benchmarks CONFIG...`"""

import argparse
import os
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import jax

from benchmarks import config, machine
from benchmarks.run import Runner, is_sound


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time jgen beside its peers.")
    parser.add_argument("configs", nargs="+", type=Path, help="files such as configs/bench-speed.toml")
    parser.add_argument("--only", action="append", default=[], metavar="TEXT", help="rerun rows whose name has TEXT")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/out"), help="folder for the JSON and plots")
    parser.add_argument("--toy", action="store_true", help="tiny sizes, to check that the rows run")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no row after this long")
    return parser


def main(arguments: Sequence[str]) -> int:
    start, parser = time.monotonic(), make_parser()
    options = parser.parse_args(arguments)
    try:
        configs = [config.load(path, options.toy) for path in options.configs]
    except (OSError, KeyError, TypeError, ValueError) as error:
        parser.error(f"cannot read the config: {type(error).__name__}: {error}")
    for part in options.only:
        if not any(part in row.name for each in configs for row in each.rows):
            parser.error(f"no row has {part!r} in its name")
    if not options.toy:
        for each in configs:
            if each.needs_accelerator and jax.default_backend() == "cpu":
                parser.error(f"{each.name} needs an accelerator, but JAX has only the CPU; --toy runs it here")
        machine.restart_without_slow_blas()
        jax.config.update("jax_enable_compilation_cache", False)
        os.environ["JGEN_CACHE"] = "off"
    runner = Runner(options.out, options.toy, f"{parser.prog} {shlex.join(arguments)}", start + 60 * options.minutes)
    results = [result for each in configs for result in runner.run(each, options.only)]
    return 0 if all(map(is_sound, results)) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
