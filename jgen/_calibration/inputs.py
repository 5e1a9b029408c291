"""One `x` for several experts, each of which takes its own parts of it in its own form."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree

from jgen._data.dataset import Dataset
from jgen._data.rows.sources import Dense, Source
from jgen._families.contract import Input, Keys, Reader, by_part, part_at
from jgen._numerics.wide import Wide

Form = tuple[tuple[Keys, str], ...]
"""Each part of `x`, and the name of the `Input` that it is read as."""

_PRECISE = Input.MEASUREMENTS, Input.FEATURES


def shared_form(readers: Sequence[Reader]) -> Form:
    """The way of reading `x` that suits all `readers`."""
    wanted: dict[Keys, set[Input]] = {}
    for reader in readers:
        for keys, kind in by_part(reader, reader.inputs()):
            wanted.setdefault(keys, set()).add(kind)
    if any(keys[:depth] in wanted for keys in wanted for depth in range(len(keys))):
        raise ValueError(
            "One expert takes a dict where another takes an array. To give a family one part of a dict, "
            'name that part: jgen.Product({"numbers": family}).'
        )
    return tuple((keys, _common(kinds).name) for keys, kinds in sorted(wanted.items()))


def _common(kinds: set[Input]) -> Input:
    if kinds & {Input.MEASUREMENTS, Input.NUMBERS, Input.CODES}:
        return Input.MEASUREMENTS if kinds.intersection(_PRECISE) else Input.NUMBERS
    if kinds in ({Input.SEQUENCES}, {Input.FEATURES}):
        return next(iter(kinds))
    return Input.NUMBERS if Input.SEQUENCES in kinds else Input.COUNTS


class SharedReader(Reader):
    """Reads `x` in the `form` that serves all `readers`. A row is invalid if it is for any of them."""

    readers: tuple[Reader, ...]
    form: Form = eqx.field(static=True)

    def inputs(self) -> PyTree[Input]:
        return _nested({keys: Input[name] for keys, name in self.form})

    def skips_missing(self) -> PyTree[bool]:
        unskipped = {
            keys for reader in self.readers for keys, skips in by_part(reader, reader.skips_missing()) if not skips
        }
        return _nested({keys: keys not in unskipped for keys, _ in self.form})

    def faults(self, x: PyTree, *, fitting: bool) -> PyTree:
        found: dict[Keys, dict[str, Bool[Array, "..."]]] = {keys: {} for keys, _ in self.form}
        for reader in self.readers:
            for keys, faults in by_part(reader, reader.faults(block_for(reader, x), fitting=fitting)):
                found[keys] |= {
                    text: jnp.logical_or(found[keys].get(text, False), mask) for text, mask in faults.items()
                }
        return _nested(found)


def _nested(parts: dict[Keys, Any]) -> PyTree:
    if () in parts:
        return parts[()]
    names = {keys[0] for keys in parts}
    return {
        name: _nested({keys[1:]: part for keys, part in parts.items() if keys[0] == name}) for name in sorted(names)
    }


def parts_for(reader: Reader, x: PyTree) -> PyTree:
    """The parts of `x` that `reader` names."""
    return _nested({keys: part_at(x, keys) for (keys,) in by_part(reader)})


def block_for(reader: Reader, x: PyTree) -> PyTree:
    """A block of a `SharedReader`, as `reader` takes it."""

    def narrowed(kind: Input, part: Any) -> Any:
        return part.high if isinstance(part, Wide) and kind not in _PRECISE else part

    return jax.tree.map(narrowed, reader.inputs(), parts_for(reader, x))


def data_for(reader: Reader, data: Dataset) -> Dataset:
    """The data set of a `SharedReader`, as `reader` would have read it."""

    def as_kind(kind: Input, source: Source) -> Source:
        return replace(source, kind=kind) if isinstance(source, Dense) else source

    x = jax.tree.map(as_kind, reader.inputs(), parts_for(reader, data.x))
    return replace(data, reader=reader, x=x, widths=tuple((keys, source.width) for keys, source in by_part(reader, x)))
