"""Summarizing rows whose columns have extreme sizes, or are nearly combinations of each other."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jgen._families.gaussian.statistics import ScaledMoments, rounding_of
from jgen._numerics.columns import as_one_class, describe
from jgen._numerics.control import most_in_batch
from jgen._numerics.linalg import dependence, diagonal, independent_columns, rank_tolerance
from jgen._numerics.members import Members
from jgen._numerics.moments import Layout, Moments
from jgen._numerics.platform.float64 import in_float64
from jgen._numerics.platform.products import matmul
from jgen._numerics.scaling import safe_exponents, scale_for, scaled
from jgen._numerics.special import divide
from jgen._numerics.wide import Real, difference, leading, take_rows

_SAMPLE_ROWS = 512
# Columns this close to the limit of the moments are checked against the rows too.
_MARGIN = 1e3
# The relative error that cells may have picked up in float32, before they were given.
_CELL_ROUNDING = 1e-6


def summarize_carefully(x: Real, members: Members, layout: Layout) -> ScaledMoments:
    """Scaled moments, with scatter matrices summed in float64."""
    scale = scale_for(leading(x), members.weights > 0)
    rows = in_range(x, scale, members)
    if layout == "diag":
        return ScaledMoments(Moments.of(rows, members, layout), scale, rounding_of(x), jnp.zeros_like(scale))

    def summarize(rows: Real, members: Members) -> tuple[Moments, Float[Array, " d"]]:
        moments = Moments.of(rows, members, layout)
        return moments, unresolved_columns(rows, members, moments)

    moments, unresolved = in_float64(summarize, rows, members)
    return ScaledMoments(moments, scale, rounding_of(x), unresolved)


def in_range(x: Real, scale: Float[Array, " d"], members: Members) -> Real:
    """The scaled rows. A cell of a weightless row becomes 0 if it would overflow."""
    rows = scaled(x, scale)
    spared = (members.weights[:, None] == 0) & (abs(leading(rows)) > 2.0 ** (safe_exponents(x.dtype)[1] + 8))
    return jax.tree.map(partial(jnp.where, spared, 0), rows)


def unresolved_columns(x: Real, members: Members, moments: Moments) -> Float[Array, " d"]:
    """1 for a column that the moments take for a combination of earlier ones, though the rows show otherwise.

    That is asked of all the rows together, and of each class that has a scatter matrix and enough rows for it.
    """
    x, members, moments = lax.stop_gradient((x, members, moments))
    whole, (k, d) = as_one_class(moments.reduced_to("tied")).scatter.value, moments.mean.shape
    none = jnp.zeros_like(whole[0], bool)

    def of_group(group: Int[Array, ""]) -> Bool[Array, " d"]:
        """Group k is all the rows."""
        scatter = jnp.where(group == k, whole, take_rows(moments.scatter.high, group)) if by_class else whole
        varies = diagonal(scatter) > 0
        independent = independent_columns(scatter, varies, _MARGIN * rank_tolerance(scatter))

        def check() -> Bool[Array, " d"]:
            to_residuals = jnp.eye(d, dtype=scatter.dtype) - dependence(scatter, independent)
            in_group = (group == k) | (take_rows(members.targets().T, group) > 0) if by_class else True
            rows, present = _sample(x, (members.weights > 0) & in_group)
            separates = (group == k) & _separates_classes(rows, present, members, moments, to_residuals)
            return varies & ~independent & (separates | _fails_between_rows(rows, present, to_residuals))

        return lax.cond(most_in_batch((varies & ~independent).any()), check, lambda: none)

    by_class = moments.layout == "full"
    wanted = jnp.append(moments.count.value[:, 0] > (diagonal(whole) > 0).sum(dtype=whole.dtype), True)[
        0 if by_class else k :
    ]
    found = lax.map(
        lambda group: lax.cond(most_in_batch(group[1]), lambda: of_group(group[0]) & group[1], lambda: none),
        (jnp.arange(k + 1, dtype=jnp.int32)[-len(wanted) :], wanted),
    )
    return found.any(0).astype(whole.dtype)


def _sample(x: Real, chosen: Bool[Array, " n"]) -> tuple[Real, Bool[Array, " sample"]]:
    """Some of the `chosen` rows, evenly spread, and which places in the sample they fill."""
    seen = jnp.cumsum(chosen, dtype=jnp.int32)
    wanted = 1 + jnp.arange(min(len(seen), _SAMPLE_ROWS), dtype=jnp.int32) * jnp.maximum(1, seen[-1] // _SAMPLE_ROWS)
    return take_rows(x, jnp.searchsorted(seen, wanted)), wanted <= seen[-1]


def _fails_between_rows(rows: Real, present: Bool[Array, " n"], to_residuals: Float[Array, "d d"]) -> Bool[Array, " d"]:
    """Whether a few huge rows made the dependence: between many ordinary ones, it is then plainly false."""
    steps = difference(rows[1:], rows[:-1])
    explained = 0.03 * abs(steps) + _CELL_ROUNDING * matmul(abs(leading(rows)[1:]), abs(to_residuals))
    changes = present[1:, None] & (steps != 0)
    fails = changes & (abs(matmul(steps, to_residuals)) > explained)
    return 20 * fails.sum(0, dtype=jnp.int32) > present.sum(dtype=jnp.int32)


def _separates_classes(
    rows: Real, present: Bool[Array, " n"], members: Members, moments: Moments, to_residuals: Float[Array, "d d"]
) -> Bool[Array, " d"]:
    """Whether what is left of a column differs between the classes, and more than the column itself does."""
    columns, count = describe(moments), moments.count.value
    residuals = matmul(difference(rows, columns.centre[None]), to_residuals)
    total = divide(jnp.where(present[:, None], residuals**2, 0).sum(0), present.sum(dtype=count.dtype))
    shares = divide(count, count.sum())
    between = (shares * matmul(columns.offsets, to_residuals) ** 2).sum(0)
    of_column = (shares * columns.offsets**2).sum(0) / columns.variance
    # Chance gives each class about one row's share, and arithmetic leaves a residue of its own.
    spare = jnp.maximum((members.weights > 0).sum(dtype=count.dtype) - columns.varies.sum(dtype=count.dtype), 0)
    by_chance = (8 + 2 * (count > 0).sum(dtype=count.dtype)) / spare
    residue = matmul(1e-12 * jnp.sqrt(columns.variance) + 1e-14 * abs(columns.centre.value), abs(to_residuals))
    return (between > (0.2 + of_column + by_chance) * total) & (between > residue**2)
