"""Once a result is NaN: finding the value that caused it. The fast path never runs any of this."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import PyTreeDef
from jaxtyping import Array, Bool, DTypeLike, Int, PyTree, Shaped

from jgen._data.block import Block
from jgen._data.dataset import Dataset
from jgen._data.holes import unskipped_parts
from jgen._data.rows.base import kernel, run_block
from jgen._data.rows.placement import fetch
from jgen._data.rows.sources import Dense
from jgen._families.contract import Family, Reader, by_part
from jgen._families.screening import faulty_rows
from jgen._numerics.checks import cast_floats, first_index
from jgen._numerics.entries import Tiles
from jgen._numerics.errors import DataError, NoEstimateError
from jgen._programs import program


def _block_faults(fitting: bool, reader: Reader, block: Block) -> list[Any]:
    reader = cast_floats(reader, jax.tree.leaves(block.x)[0].dtype)
    parts = by_part(reader, block.x, reader.faults(block.x, fitting=fitting))
    return [((x.rows, x.columns) if isinstance(x, Tiles) else None, faults) for _, x, faults in parts]


def raise_for_entries(data: Dataset, *, fitting: bool) -> None:
    """Raise for the first invalid entry in a row that has weight."""
    if data.on_devices():
        return _raise_on_devices(data, fitting)
    rows = data.on_host()
    for start in rows.starts:
        counted = np.zeros(rows.size + 1, bool)
        counted[: min(rows.size, data.num_rows - start)] = True
        if rows.weights is not None:
            counted[counted] = rows.weights[start : start + rows.size] > 0
        results = jax.device_get(run_block(kernel(_block_faults, data.reader, static=(fitting,)), rows.block(start)))
        for (keys, source), (tiles, faults) in zip(by_part(data.reader, data.x), results, strict=True):
            for requirement, mask in faults.items():
                mask = mask & (counted[:-1] if tiles is None else counted[tiles[0]])[:, None]
                if mask.any():
                    i, j = first_index(mask)
                    row, column = (i, j) if tiles is None else (int(tiles[0][i]), int(tiles[1][i, j]))
                    if mask.shape[1] == 1 and source.row_cells != 1:
                        raise DataError(f"In row {{row}} of {{x}}, {requirement}.", {"part": keys, "row": start + row})
                    if fitting and keys in unskipped_parts(data.reader) and np.isnan(source.entry(start + row, column)):
                        requirement += ". Use jgen.fit or jgen.summarize_incomplete, which run EM"
                    raise _bad_entry(source, keys, start + row, column, requirement, data.dtype)


def _raise_on_devices(data: Dataset, fitting: bool) -> None:
    """The devices find the row, and that row alone comes to the host."""
    faulty = fetch(data.rows(0).map(kernel(_faulty_rows, data.reader, static=(fitting,)))[0])
    if data.weights is not None:
        faulty = faulty & (fetch(data.weights) > 0)
    if not faulty.any():
        return
    row = int(faulty.argmax())

    def one_row(source: Any) -> Any:
        if isinstance(source, Dense) and isinstance(source.array, jax.Array):
            return Dense(fetch(_row_of(source.array, row)), source.kind)
        return source.copy(row, row + 1)

    try:
        raise_for_entries(
            Dataset(data.reader, jax.tree.map(one_row, data.x), 1, data.widths, data.dtype), fitting=fitting
        )
    except DataError as error:
        raise error.reworded(row=row) from None


def _faulty_rows(fitting: bool, reader: Reader, x: PyTree) -> tuple[Bool[Array, " n"], Bool[Array, " n"]]:
    faulty = faulty_rows(cast_floats(reader, jax.tree.leaves(x)[0].dtype), x, fitting=fitting)
    return faulty, faulty


@program
def _row_of(array: Shaped[Array, "n d"], row: int) -> Shaped[Array, "1 d"]:
    # Indexing would gather the rows of a sharded array first.
    chosen = jnp.arange(len(array))[:, None] == row
    return jnp.where(chosen, array, jnp.zeros_like(array)).sum(0, array.dtype, keepdims=True)


def _bad_entry(
    source: Any, keys: tuple[str, ...], row: int, column: int, requirement: str, dtype: DTypeLike
) -> DataError:
    value = source.entry(row, column)
    if np.isfinite(value) and abs(float(value)) > float(np.finfo(dtype).max):
        requirement = f"that is too large for {dtype}; rescale it or enable x64"
    across = "position" if source.width is None else "column"
    place = {"part": keys, "row": row, "column": column, "value": "NaN" if np.isnan(value) else value}
    return DataError(f"{{x}} holds {{value}} in row {{row}}, {across} {{column}}, but {requirement}.", place)


def overflow(dtype: DTypeLike) -> DataError:
    return DataError(f"The sums of x overflow {dtype}. Rescale its largest columns or the weights, or use float64.")


def no_weight() -> DataError:
    return DataError("There is nothing to fit: the weights are all zero.")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FaultPlaces:
    """Where each fault of an estimate first occurs, or −1. As one array, they add little to a small fit."""

    firsts: Int[Array, " faults"]
    shapes: tuple[tuple[int, ...], ...] = field(metadata={"static": True})
    structure: PyTreeDef = field(metadata={"static": True})

    @staticmethod
    def of(faults: Any) -> "FaultPlaces":
        masks, structure = jax.tree.flatten(faults)
        firsts = [jnp.where(mask.any(), mask.argmax(), -1) for mask in masks]
        return FaultPlaces(jnp.array(firsts, jnp.int32), tuple(mask.shape for mask in masks), structure)

    def unpacked(self) -> Any:
        """The faults, with a place in place of each mask. It is empty where the mask was."""
        return self.structure.unflatten(
            dict(zip(("label", "column"), map(int, np.unravel_index(first, shape)), strict=False)) if first >= 0 else {}
            for first, shape in zip(np.asarray(self.firsts), self.shapes, strict=True)
        )


def raise_for_estimate(family: Family, places: Any) -> None:
    for keys, faults in by_part(family, places):
        for message, place in faults.items():
            if place:
                raise NoEstimateError(message, {"part": keys, **place})
