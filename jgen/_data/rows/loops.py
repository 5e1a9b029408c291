"""One compiled loop over the blocks of the rows that a program is given.

A branch inside the loop would make the host wait for an accelerator at every block, and keeps a CPU from fusing
across it. So plain calls first run the loop `hoping` that no rare branch is needed, and again only if one was.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, PyTree

from jgen._data.block import Block
from jgen._data.rows.base import Kernel, map_block, run_block
from jgen._data.rows.view import View
from jgen._numerics.checks import transforming
from jgen._numerics.rare import hoping
from jgen._numerics.statistics import empty_like, merge_trees
from jgen._programs import program

Result = TypeVar("Result")
Flag = Bool[Array, ""]


def hoping_first(run: Callable[[bool], tuple[Result, Flag]]) -> Result:
    """`run(hopeful)` gives a result, and whether it lacks a rare branch."""
    if not transforming():
        result, lacking = run(True)
        if not np.asarray(lacking):
            return result
        del result
    return run(False)[0]


@partial(program, static_argnums=(2, 3, 4))
def reduce_whole(summarize: Kernel, whole: Block, num_rows: int, size: int, hopeful: bool) -> tuple[PyTree, Flag]:
    of_block = _on_blocks(run_block, summarize, hopeful)
    if size == num_rows:
        return of_block(whole)

    def add(index: Array, total: PyTree) -> tuple[PyTree, Flag]:
        part, lacking = of_block(_block(whole, index, num_rows, size)[0])
        # Zeros need not stand for no rows in a user's statistic.
        return jax.tree.map(partial(jnp.where, index == 0), part, merge_trees(total, part)), lacking

    like = jax.eval_shape(lambda: of_block(_block(whole, jnp.int32(0), num_rows, size)[0])[0])
    return _loop(add, empty_like(like), whole, num_rows, size)


@partial(program, static_argnums=(2, 3, 4))
def map_whole(compute: Kernel, whole: Block, num_rows: int, size: int, hopeful: bool) -> tuple[Any, Flag]:
    """The result is the outputs, and whether any row failed."""
    of_block = _on_blocks(map_block, compute, hopeful)
    if size == num_rows:
        return of_block(whole)

    def write(index: Array, so_far: tuple[Array, Flag]) -> tuple[tuple[Array, Flag], Flag]:
        block, start = _block(whole, index, num_rows, size)
        (values, failed), lacking = of_block(block)
        if _has_views(whole):
            # Fused with the work before it, a CPU's update is not vectorised. A branch keeps them apart.
            values = lax.cond(start >= 0, lambda: values, lambda: jnp.zeros_like(values))
        output = lax.dynamic_update_slice_in_dim(so_far[0], values, start, 0, allow_negative_indices=False)
        return (output, so_far[1] | failed), lacking

    (like, failed), _ = jax.eval_shape(lambda: of_block(_block(whole, jnp.int32(0), num_rows, size)[0]))
    blank = jnp.zeros_like(like, shape=(num_rows, *like.shape[1:])), jnp.zeros_like(failed)
    return _loop(write, blank, whole, num_rows, size)


def _on_blocks(run: Callable[..., Result], compute: Kernel, hopeful: bool) -> Callable[[Block], tuple[Result, Flag]]:
    """Jitted, so that one trace serves both for the shapes and for the loop."""
    if hopeful:
        return partial(jax.jit(lambda *arguments: hoping(partial(vars(run)["__wrapped__"], *arguments))), compute)
    return lambda block: (run(compute, block), jnp.array(False))


def _loop(
    step: Callable[[Array, Result], tuple[Result, Flag]], start: Result, whole: Block, num_rows: int, size: int
) -> tuple[Result, Flag]:
    def advance(state: tuple[Array, Result, Flag]) -> tuple[Array, Result, Flag]:
        carried, lacking = step(*state[:2])
        return state[0] + 1, carried, state[2] | lacking

    def going(state: tuple[Array, Result, Flag]) -> Flag:
        return (whole.span[0] + state[0] * size < whole.span[1]) & ~state[2]

    state = jnp.int32(0), start, jnp.array(False)
    if _has_views(whole):
        # Only a CPU has views, and it can stop at any block without a wait.
        return lax.while_loop(going, advance, state)[1:]
    return lax.fori_loop(0, -(-num_rows // size), lambda _, state: advance(state), state)[1:]


def _is_view(node: object) -> bool:
    return isinstance(node, View)


def _has_views(whole: Block) -> bool:
    return any(map(_is_view, jax.tree.leaves(whole.x, _is_view)))


def _block(whole: Block, index: Int[Array, ""], num_rows: int, size: int) -> tuple[Block, Int[Array, ""]]:
    """Block number `index` and its first row. The last block overlaps the one before, as padding."""
    first = whole.span[0] + index * size
    start = jnp.minimum(first, num_rows - size)

    def rows_of(part: Any) -> Array:
        return part.rows(start, size) if _is_view(part) else lax.dynamic_slice_in_dim(part, start, size)

    x, y, weights = jax.tree.map(rows_of, whole[:3], is_leaf=_is_view)
    return Block(x, y, weights, jnp.stack([first, whole.span[1]]) - start), start
