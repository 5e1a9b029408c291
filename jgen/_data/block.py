"""A block of labelled rows, and the checks that let bad rows through as NaN."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from jgen._families.contract import Reader, by_part
from jgen._families.screening import faulty_rows, without_junk
from jgen._numerics.entries import values_of
from jgen._numerics.members import HardMembers, Members, SoftMembers
from jgen._numerics.special import any_true

SOFT_LABEL_TOLERANCE = 1e-3


class Block(NamedTuple):
    """Rows outside [`span[0]`, `span[1]`) are padding. No `weights` means that all are 1."""

    x: PyTree
    y: Int[Array, " n"] | Float[Array, "n k"] | None
    weights: Float[Array, " n"] | None
    span: Int[Array, " 2"]


def block_dtype(reader: Reader, x: PyTree) -> jnp.dtype:
    return values_of(by_part(reader, x)[0][1]).dtype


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
        x = without_junk(reader, x, weights == 0, bad)
        bad |= ~((weights >= 0) & (weights < jnp.inf))
    members: Members
    if y.ndim == 1:
        valid = live & (y >= 0) & (y < num_classes)
        members = HardMembers(jnp.where(valid, weights, 0), jnp.where(valid, y, num_classes), num_classes)
    else:
        valid = (y >= 0).all(1) & (abs(y.sum(1) - 1) <= SOFT_LABEL_TOLERANCE)
        members = SoftMembers(jnp.where(valid, weights, 0), jnp.where(valid[:, None], y, 0))
    return x, members, any_true((bad | ~valid) & (weights != 0))
