"""Showing a family a sample of the rows, so that it can fix its bins, landmarks or components before any are summed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PyTree
from numpy.typing import ArrayLike

from jgen._data import diagnosis
from jgen._data.block import Block, block_dtype, open_block
from jgen._data.dataset import Dataset, labelled
from jgen._data.rows.staging import open_staged
from jgen._data.sample import sample_of
from jgen._data.streams.batches import Batches
from jgen._families.contract import Family
from jgen._families.screening import faulty_rows, without_junk
from jgen._generative.summary import Summary
from jgen._numerics.checks import cast_floats, transforming
from jgen._numerics.members import Members
from jgen._numerics.platform.sizes import round_up
from jgen._programs import program

_FEWEST_ROWS = 256


def learn(
    family: Family, x: PyTree, y: ArrayLike, *, weights: ArrayLike | None = None, num_classes: int | None = None
) -> Family:
    """`family` with what it takes from the data fixed, such as bins or landmarks. `fit` does this by itself.

    Summaries made with the result merge, and it works under `jit`, `vmap` and `grad`. It learns from a bounded random
    sample of all the rows, in which every class is present.

    Arguments:

    - `family`: any family. One that has nothing left to learn comes back as it is.
    - `x`, `y`, `weights`, `num_classes`: the rows, as for `fit`.

    >>> import jgen
    >>> learn(jgen.Poisson(), [[0], [1]], [0, 1]).kind()
    'Poisson'
    """
    check_family(family)
    return learned_from(family, labelled(family, x, y, weights, num_classes))


def learn_stream(family: Family, batches: Iterable[Any], *, num_classes: int) -> Family:
    """`learn`, in one pass over batches `(x, y)` or `(x, y, weights)`, and in constant memory.

    Arguments:

    - `family`: any family. If it has nothing left to learn, no batch is read.
    - `batches`: any iterable of batches. The result is the one that `learn` gives for all their rows.
    - `num_classes`: k.

    >>> import jgen
    >>> learn_stream(jgen.Poisson(), [([[0], [1]], [0, 1])], num_classes=2).kind()
    'Poisson'
    """
    check_family(family)
    plan = Batches(family, num_classes)
    size = family.sample_size(plan.num_classes)
    return _shown(family, sample_of(plan.datasets(batches), size)) if size else family


def learned_from(family: Family, data: Dataset) -> Family:
    if not (size := family.sample_size(data.num_classes)):
        return family
    if transforming():
        raise ValueError(
            f"{family.kind()} learns from a sample of the rows, which cannot be drawn under a transformation. "
            "Call family = jgen.learn(family, x, y) outside it."
        )
    return _shown(family, sample_of([data], size), data)


def recalled(family: Family, summary: Summary) -> Family:
    """A family that has yet to learn takes what the one behind `summary` had learned."""
    return family.recalled(summary.statistics) if family.sample_size(summary.num_classes) else family


def sized_for(family: Family, data: Dataset) -> Family:
    return family if (largest := data.largest_codes(family)) is None else family.sized(largest)


def check_family(family: object) -> None:
    if not isinstance(family, Family):
        raise TypeError(f'The first argument must be a family, such as jgen.Gaussian("tied"), not {family!r:.60}.')


def _shown(family: Family, sample: Dataset, whole: Dataset | None = None) -> Family:
    # Missing cells are no fault here, even for a family that needs EM for them.
    reader = sized_for(family, sample).skipping()
    block = sample.on_host().stage(slice(None), round_up(max(sample.num_rows, _FEWEST_ROWS)))
    x, members, bad = _opened(reader, block, sample.num_classes)
    if whole is not None and np.asarray(bad):
        diagnosis.raise_for_entries(replace(whole, reader=sized_for(family, whole).skipping()), fitting=True)
    return family.learned(x, members, jax.random.key(0))


@partial(program, static_argnums=2)
def _opened(reader: Family, block: Block, num_classes: int) -> tuple[PyTree, Members, Bool[Array, ""]]:
    """Invalid rows get no weight, and are left for the pass over a stream to report with their batch."""
    x = open_staged(block.x)
    reader = cast_floats(reader, block_dtype(reader, x))
    faulty = faulty_rows(reader, x, fitting=True)
    assert block.weights is not None
    weights = jnp.where(faulty, 0, block.weights)
    x = without_junk(reader, x, weights == 0, faulty)
    x, members, _ = open_block(reader, block._replace(x=x, weights=weights), num_classes)
    return x, members, (faulty & (block.weights > 0)).any()
