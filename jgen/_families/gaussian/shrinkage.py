"""How far to shrink scatter matrices toward a target: as far as the evidence likes, and sampling error allows."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jgen._numerics.control import most_in_batch
from jgen._numerics.linalg import diagonal, independent_columns, rank_tolerance
from jgen._numerics.platform.kernels import in_turn
from jgen._numerics.platform.lapack import is_large_stack, smooth_eigh
from jgen._numerics.platform.products import lower_times, matmul
from jgen._numerics.platform.tridiagonal import count_below, tridiagonal
from jgen._numerics.rare import rarely
from jgen._numerics.special import divide
from jgen.conjugate import _wishart

STRENGTH_WITHOUT_SPREAD = 16.0
"""Where a class has no spread at all the evidence wants no prior, which would leave no room for a new row."""

# In few rows a heavy tail easily hides. This allowance for it, as a log-ratio, fades over the last quarter of so many.
_TAIL_ALLOWANCE, _MANY_ROWS = 9, 1000


class Target(NamedTuple):
    """Class k's target L Lᵀ is a shared `correlation` matrix, scaled by `deviations[k]`. None is the identity.

    Only the `kept` columns count. `rounding` is the share of each variance that may be noise in the rows.
    """

    deviations: Float[Array, "k d"]
    kept: Bool[Array, " d"]
    rounding: Float[Array, " d"]
    correlation: Float[Array, "d d"] | None = None
    whitening: Float[Array, "d d"] | None = None

    def matrix(self, deviations: Float[Array, "*k d"]) -> Float[Array, "*k d d"]:
        shared = jnp.eye(len(self.kept), dtype=deviations.dtype) if self.correlation is None else self.correlation
        return deviations[..., None] * lax.broadcast_to_rank(shared, deviations.ndim + 1) * deviations[..., None, :]

    def whitened(self, matrix: Float[Array, "d d"], deviations: Float[Array, " d"]) -> Float[Array, "d d"]:
        """L⁻¹ matrix. The rows of the dropped columns come last, as zeros."""
        factors, kept_first = jnp.where(self.kept, 1 / deviations, 0), jnp.argsort(~self.kept)
        scaled = factors[:, None] * matrix
        return (scaled if self.whitening is None else lower_times(self.whitening, scaled))[kept_first]

    def relative(self, scatter: Float[Array, "d d"], deviations: Float[Array, " d"]) -> Float[Array, "d d"]:
        """L⁻¹ S L⁻ᵀ, whose eigenvalues are the scatter's in units of the target."""
        return self.whitened(self.whitened(scatter, deviations).T, deviations)

    def errors(self, scatters: Float[Array, "k d d"]) -> Float[Array, "k d"]:
        """How much of each column's sum of squares may be rounding."""
        return lax.stop_gradient(diagonal(scatters) * (rank_tolerance(scatters) + self.rounding)[None])

    def noise(self, scatters: Float[Array, "k d d"]) -> Float[Array, " k"]:
        """A `relative` eigenvalue above which a direction surely has spread."""
        errors = jnp.where(self.kept[None], self.errors(scatters) / self.deviations**2, 0)
        largest = (errors if self.whitening is None else matmul(errors, self.whitening.T**2)).max(1)
        return jnp.maximum(largest, jnp.finfo(largest.dtype).tiny)


class Choice(NamedTuple):
    """A class is `far` from the target if this strength would take it out of bounds in some direction.

    `doubtful` says that a class lacks spread in a direction other than a column's, which may be due to rounding.
    """

    strength: Float[Array, ""]
    evidence: Float[Array, ""]
    far: Bool[Array, " k"]
    doubtful: Bool[Array, ""]


def by_evidence(scatters: Float[Array, "k d d"], free: Float[Array, " k"], target: Target, quick: bool) -> Choice:
    """The strength of highest marginal likelihood, for scatters with `free` degrees of freedom."""
    scatters, n, target = lax.stop_gradient((scatters, free, target))

    def spectrum(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        return tridiagonal(target.relative(*pair), len(scatters))

    pairs, cells = (scatters, target.deviations), _cells_of_each(scatters)
    main, sub = in_turn(spectrum, pairs, cells) if is_large_stack(scatters) else jax.vmap(spectrum)(pairs)
    kept, noise = target.kept, target.noise(scatters)
    zeros = count_below(main, sub, noise[None])[0]

    def lacks_rank(columns: Array) -> Bool[Array, " k"]:
        return (len(kept) - zeros).astype(n.dtype) < jnp.minimum(jnp.floor(n), columns.sum(-1, dtype=n.dtype))

    def is_singular(parts: tuple[Array, Array]) -> Bool[Array, ""]:
        scatter, suspect = parts
        return lax.cond(
            most_in_batch(suspect),
            lambda: (
                suspect & (independent_columns(scatter, kept & (diagonal(scatter) > 0), target.rounding) != kept).any()
            ),
            lambda: suspect,
        )

    singular, doubtful = lacks_rank(kept), lacks_rank(kept[None] & (diagonal(scatters) > 0))
    if not quick:
        # Beside an unlike target, a small eigenvalue can pass for noise. A class's own correlations tell.
        singular = in_turn(is_singular, (scatters, singular), cells)
    least = singular.any().astype(n.dtype) * STRENGTH_WITHOUT_SPREAD
    m, evidence = _wishart.best_strength(main, sub, n, kept.sum(), least)
    # The eigenvalues λ at which λ / n is just so many times the posterior mean, (λ + m) / (n + m).
    edges = [jnp.where(n + m > b * n, b * n * m / (n + m - b * n), jnp.inf) for b in _bounds(n, kept)]
    too_narrow, not_too_broad = count_below(main, sub, jnp.stack(edges))
    far = (n >= 1) & ((too_narrow > zeros) | (not_too_broad < len(kept)) | doubtful)
    return Choice(m, evidence, far, doubtful.any())


def prior_scale(
    scatters: Float[Array, "k d d"], free: Float[Array, " k"], target: Target, choice: Choice
) -> Float[Array, "k d d"]:
    """m T for each class, changed along the directions where the posterior mean would be out of bounds."""
    m = choice.strength

    def for_class(parts: tuple[Array, ...]) -> Float[Array, "d d"]:
        scatter, n, deviations, errors, far = parts
        matrix = target.matrix(deviations)

        def bounded() -> Array:
            values, vectors = smooth_eigh(target.relative(scatter, deviations))
            (least, most), sample, mean = _bounds(n, target.kept), divide(values, n), (values + m) / (n + m)
            # The further out of bounds a direction is, the surer that it is no accident of the sample.
            ratio, unbiased = sample / mean, 1 - target.kept.sum(dtype=n.dtype) / jnp.maximum(n, 1)
            narrow = jnp.minimum(least / jnp.clip(divide(ratio, least), 1e-6, 1) ** 2, jnp.maximum(unbiased, least))
            broad = jnp.maximum(most / jnp.clip(ratio / most, 1, 1e6) ** 2, 1)
            allowed = jnp.where(ratio < least, divide(sample, narrow), jnp.where(ratio > most, sample / broad, mean))
            directions = matmul(vectors.T, target.whitened(jnp.diag(jnp.sqrt(errors)), deviations))
            noise = (directions**2).sum(1) + 8 * jnp.finfo(values.dtype).eps * values[-1]
            change = jnp.where((values > noise) & (n >= 1), (n + m) * (allowed - mean), 0)
            loadings = matmul(vectors.T, target.whitened(matrix, deviations))
            return m * matrix + matmul(loadings.T * change[None], loadings)

        return lax.cond(most_in_batch(far), bounded, lambda: m * matrix)

    classes = scatters, free, target.deviations, target.errors(scatters), choice.far
    each = partial(in_turn, for_class, classes, _cells_of_each(scatters))
    if len(scatters) == 1 or not is_large_stack(scatters):
        return each()
    return rarely(choice.far.any(), each, lambda: m * target.matrix(target.deviations))


def _cells_of_each(scatters: Float[Array, "k d d"]) -> int:
    """A decomposition needs room for a few matrices."""
    return 4 * scatters.shape[-1] ** 2


def chance_ratio(rows: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """How far a sample variance may be from the truth: three standard errors, and much more for a handful of rows."""
    rows = jnp.maximum(rows, 1)
    return jnp.exp(3 * jnp.sqrt(2 / rows) + 20 / rows)


def tail_ratio(rows: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return chance_ratio(rows) * jnp.exp(_TAIL_ALLOWANCE * jnp.clip(4 * (1 - rows / _MANY_ROWS), 0, 1))


def _bounds(rows: Float[Array, "*k"], kept: Bool[Array, " d"]) -> tuple[Float[Array, "*k"], Float[Array, "*k"]]:
    """How small and how large a sample's eigenvalue may be, as a share of the truth (Marchenko and Pastur)."""
    spread = jnp.sqrt(jnp.maximum(kept.sum(dtype=rows.dtype), 1) / jnp.maximum(rows, 1))
    return jnp.maximum(1 - spread, 0) ** 2 / tail_ratio(rows), (1 + spread) ** 2 * tail_ratio(rows)
