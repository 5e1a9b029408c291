"""Sizes that grow with the rows, such as a column's levels, kept out of the shapes that programs are compiled for.

Just before a program runs, each `Growing` node of its arguments becomes a `Rounded` one, whose arrays are padded and
whose sizes are data. Its results are made exact again at once. Nothing that a user or a file sees is rounded.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import equinox as eqx
import jax
from jaxtyping import PyTree

from jgen._numerics.checks import transforming
from jgen._numerics.statistics import Statistic
from jgen._numerics.transfer import placed

Tree = TypeVar("Tree")


class Growing:
    def can_round(self) -> bool:
        raise NotImplementedError

    def rounded(self) -> Any:
        raise NotImplementedError


class Rounded:
    def exact(self) -> Any:
        """The `Growing` node that this stands for, in NumPy where it changes."""
        raise NotImplementedError


def _is_growing(node: object) -> bool:
    return isinstance(node, Growing)


def _is_decisive(node: object) -> bool:
    return _decides(type(node))  # type: ignore[arg-type]


@lru_cache(256)
def _decides(kind: Any) -> bool:
    """A user's own module may look inside the nodes that it holds, so it keeps all of them exact."""
    return issubclass(kind, Growing) or (issubclass(kind, eqx.Module) and not kind.__module__.startswith("jgen."))


def _can_round(nodes: list[Any]) -> bool:
    decisive = list(filter(_is_decisive, nodes))
    return bool(decisive) and not transforming() and all(_is_growing(n) and n.can_round() for n in decisive)


def rounded_sizes(tree: Tree) -> Tree:
    """`tree` itself, unless it has growing nodes and all of them can be rounded."""
    nodes, structure = jax.tree.flatten(tree, _is_decisive)
    if not _can_round(nodes):
        return tree
    exact = [_is_growing(node) and not isinstance(node, Rounded) for node in nodes]
    return jax.tree.unflatten(structure, [n.rounded() if rounds else n for n, rounds in zip(nodes, exact, strict=True)])


def exact_sizes(tree: Tree) -> Tree:
    nodes, structure = jax.tree.flatten(tree, _is_growing)
    return jax.tree.unflatten(structure, [node.exact() if isinstance(node, Rounded) else node for node in nodes])


def at_rounded_sizes(compute: Callable[..., Tree], *arguments: Any) -> Tree:
    """`compute(*arguments)`. It must treat rounded nodes as it would exact ones."""
    if (rounded := rounded_sizes(arguments)) is arguments:
        return compute(*arguments)
    return placed(exact_sizes(compute(*rounded)))


def merged_at_rounded_sizes(merge: Callable[[Tree, Tree], Tree], a: Tree, b: Tree) -> Tree:
    """`merge(a, b)`, for statistics whose sizes may differ."""

    def grown(mine: PyTree, theirs: PyTree) -> PyTree:
        if not isinstance(mine, Growing):
            return mine
        assert isinstance(mine, Statistic)
        return jax.device_get(mine).resized(tuple(map(max, mine.sizes(), theirs.sizes())))

    (first, structure), (second, other_structure) = (jax.tree.flatten(tree, _is_decisive) for tree in (a, b))
    if not _can_round(first + second):
        return merge(a, b)
    a, b = (
        jax.tree.unflatten(structure, map(grown, first, second)),
        jax.tree.unflatten(other_structure, map(grown, second, first)),
    )
    return at_rounded_sizes(merge, a, b)
