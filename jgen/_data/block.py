"""A block of labelled rows, and the checks that let bad rows through as NaN."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._families.contract import Reader, by_part
from jgen._numerics.control import most_in_batch
from jgen._numerics.entries import any_in_row, values_of, zero_rows
from jgen._numerics.members import HardMembers, Members, SoftMembers
from jgen._numerics.special import any_true

SOFT_LABEL_TOLERANCE = 1e-3


class Block(NamedTuple):
    """Rows outside [`span[0]`, `span[1]`) are padding. No `weights` means that all are 1."""

    x: Any
    y: Int[Array, " n"] | Float[Array, "n k"] | None
    weights: Float[Array, " n"] | None
    span: Int[Array, " 2"]


def block_dtype(reader: Reader, x: Any) -> jnp.dtype:
    return values_of(by_part(reader, x)[0][1]).dtype


def faulty_rows(reader: Reader, x: Any, *, fitting: bool) -> Bool[Array, " n"]:
    first = by_part(reader, x)[0][1]
    none = jnp.zeros_like(values_of(first), bool, shape=first.shape[0])

    def search() -> Array:
        parts = by_part(reader, x, reader.faults(x, fitting=fitting))
        rows = [any_in_row(own, jax.tree.reduce(jnp.logical_or, faults)) for _, own, faults in parts if faults]
        return jax.tree.reduce(jnp.logical_or, rows, none)

    suspect = reader.may_have_faults(x)
    # Without the barrier, XLA would run both branches on a GPU.
    return search() if suspect is True else lax.cond(suspect, lambda: lax.optimization_barrier(search()), lambda: none)


def open_block(reader: Reader, block: Block, num_classes: int) -> tuple[Any, Members, Bool[Array, ""]]:
    """The rows, their membership, and whether any row that has weight is invalid."""
    x, y, weights, span = block
    assert y is not None
    row = jnp.arange(len(y), dtype=span.dtype)
    live = (row >= span[0]) & (row < span[1])
    bad = faulty_rows(reader, x, fitting=True)
    if weights is None:
        weights = live.astype(block_dtype(reader, x))
    else:
        weights = jnp.where(live, weights, 0)
        x = _without_junk(reader, x, weights == 0, bad)
        bad |= ~((weights >= 0) & (weights < jnp.inf))
    members: Members
    if y.ndim == 1:
        valid = live & (y >= 0) & (y < num_classes)
        members = HardMembers(jnp.where(valid, weights, 0), jnp.where(valid, y, num_classes), num_classes)
    else:
        valid = (y >= 0).all(1) & (abs(y.sum(1) - 1) <= SOFT_LABEL_TOLERANCE)
        members = SoftMembers(jnp.where(valid, weights, 0), jnp.where(valid[:, None], y, 0))
    return x, members, any_true((bad | ~valid) & (weights != 0))


def _without_junk(reader: Reader, x: Any, weightless: Bool[Array, " n"], faulty: Bool[Array, " n"]) -> Any:
    """Zero the weightless rows that could spoil a sum. The others stay, for the gradient of their weight."""

    def clean(_: Any, own: Any) -> Any:
        values = values_of(own)
        largest = jnp.finfo(values.dtype).max ** 0.4

        def cleaned() -> Any:
            return zero_rows(own, weightless & (faulty | any_in_row(own, abs(values) > largest)))

        suspect = any_true(weightless) & (any_true(faulty) | ~(abs(values).sum() <= largest))
        return lax.cond(most_in_batch(suspect), cleaned, lambda: own)

    return jax.tree.map(clean, reader.inputs(), x)
