"""Finding the rows of a block that hold an invalid entry, and keeping weightless ones out of sums."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, PyTree

from jgen._families.contract import Input, Reader, by_part
from jgen._numerics.entries import any_in_row, may_hold_non_finite, values_of, zero_rows
from jgen._numerics.rare import rarely
from jgen._numerics.special import any_true


def faulty_rows(reader: Reader, x: PyTree, *, fitting: bool, spoilt: Array | None = None) -> Bool[Array, " n"]:
    """`spoilt` is a result that any fault has made non-finite, and which is quicker to screen than the block."""
    first = by_part(reader, x)[0][1]
    none = jnp.zeros_like(values_of(first), bool, shape=first.shape[0])

    def search() -> Array:
        parts = by_part(reader, x, reader.faults(x, fitting=fitting))
        faulty = [any_in_row(rows, jax.tree.reduce(jnp.logical_or, faults)) for _, rows, faults in parts if faults]
        return jax.tree.reduce(jnp.logical_or, faulty, none)

    suspect = reader.may_have_faults(x) if spoilt is None else may_hold_non_finite(spoilt)
    # Without the barrier, XLA would run both branches on a GPU.
    return search() if suspect is True else rarely(suspect, lambda: lax.optimization_barrier(search()), lambda: none)


def without_junk(reader: Reader, x: PyTree, weightless: Bool[Array, " n"], faulty: Bool[Array, " n"]) -> PyTree:
    """Zero the weightless rows that could spoil a sum. The others stay, for the gradient of their weight."""

    def clean(_: Input, rows: PyTree) -> PyTree:
        values = values_of(rows)
        largest = jnp.finfo(values.dtype).max ** 0.4

        def cleaned() -> PyTree:
            return zero_rows(rows, weightless & (faulty | any_in_row(rows, abs(values) > largest)))

        suspect = any_true(weightless) & (any_true(faulty) | ~(abs(values).sum() <= largest))
        return rarely(suspect, cleaned, lambda: rows)

    return jax.tree.map(clean, reader.inputs(), x)
