"""A run written as a TOML file, whose keys are the command's arguments and options."""

import difflib
import os
import tomllib
from collections.abc import Sequence
from pathlib import Path

from typer.core import TyperArgument, TyperOption

_PATHS = ("output", "plot", "model_file", "models")
_DATA = ("data", "held_out")


def read_run(path: str, parameters: Sequence[TyperArgument | TyperOption]) -> dict[str, str | list[str]]:
    """The file's values, as defaults for `parameters`. Paths are relative to the file."""
    try:
        run = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    by_key = {_key(parameter): parameter for parameter in parameters}
    defaults: dict[str, str | list[str]] = {}
    for written, value in run.items():
        key = written.strip().lower().replace("_", "-")
        if key not in by_key:
            close = difflib.get_close_matches(key, by_key, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The keys are {', '.join(by_key)}."
            raise ValueError(f"{path} has the unknown key {written!r}. {hint}")
        parameter = by_key[key]
        if parameter.name in defaults:
            raise ValueError(f"{path} has the key {key!r} twice.")
        if key in ("prior", "cost") and isinstance(value, dict):
            value = [f"{name}={number}" for name, number in value.items()]
        several = parameter.multiple or parameter.nargs == -1
        values = value if several and isinstance(value, list) else [value]
        if any(isinstance(item, list | dict) for item in values):
            raise ValueError(f"In {path}, {key} must be {'a value or a list of values' if several else 'one value'}.")
        # As text, they are checked and converted just as flags are.
        texts = [_located(parameter.name, str(item), os.path.dirname(path)) for item in values]
        defaults[parameter.name] = texts if several else texts[0]
    return defaults


def _key(parameter: TyperArgument | TyperOption) -> str:
    flag = parameter.opts[0]
    return flag.removeprefix("--") if flag.startswith("--") else parameter.name.removesuffix("_file")


def _located(name: str, value: str, folder: str) -> str:
    is_path = name in _PATHS or (name == "label" and value.lower().endswith(".npy"))
    if not is_path and (name not in _DATA or value.startswith("sklearn:")):
        return value
    return os.path.join(folder, os.path.expanduser(value))
