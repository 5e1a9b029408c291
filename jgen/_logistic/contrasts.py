"""Standard errors of differences between coefficients, such as one level or class against another.

    information = Σ weight × (diag p − p pᵀ) ⊗ z zᵀ + l2 × I        z = (1, x − centre)
    variance of cᵀθ = cᵀ information⁺ c

A difference can have an error where its two coefficients have none, as when every level has an indicator.
"""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jgen._data.block import Block, open_block
from jgen._data.dataset import labelled
from jgen._data.rows.base import fold, kernel
from jgen._logistic.model import LogisticClassifier
from jgen._logistic.steps.rule import Features, LinearRule
from jgen._numerics.platform.gram import gram
from jgen._numerics.platform.lapack import eigh
from jgen._numerics.platform.products import matmul
from jgen._numerics.statistics import as_totals
from jgen._numerics.wide import Wide, difference
from jgen._programs import program

MOST_COEFFICIENTS = 1024

DenseBatch = tuple[Float[np.ndarray, "n d"], Int[np.ndarray, " n"], Float[np.ndarray, " n"] | None]


def num_coefficients(model: LogisticClassifier) -> int:
    return _free_classes(model.num_classes) * (model.weights.shape[1] + 1)


def contrast_errors(
    model: LogisticClassifier, batches: Iterable[DenseBatch], l2: float, terms: Float[np.ndarray, "terms 1+d"]
) -> Float[np.ndarray, "k-1 terms"]:
    """For each class against the first, the error of `terms @ (bias, weights)`. NaN where the rows leave it open.

    Arguments:

    - `model`: a fit in float64.
    - `batches`, `l2`: the rows, labels and weights that it was fitted to, and its penalty.
    - `terms`: the combinations of the bias and the weights to report.
    """
    size, of_block = num_coefficients(model), kernel(_information, model.rule)
    data = (labelled(Features(), x, y, weights, model.num_classes) for x, y, weights in batches)
    total = fold(part.rows(size**2, size).reduce(of_block) for part in data)
    return np.asarray(_errors(model.rule, total, np.float64(l2), terms))


def _free_classes(num_classes: int) -> int:
    """Of two classes, the first has no coefficients."""
    return 1 if num_classes == 2 else num_classes


def _information(rule: LinearRule, block: Block) -> Wide:
    x, members, _ = open_block(Features(), block, len(rule.offsets))
    live, free = (members.weights > 0)[:, None], _free_classes(len(rule.offsets))
    z = jnp.where(live, jnp.pad(difference(x, rule.centre[None]), ((0, 0), (1, 0)), constant_values=1), 0)
    p = jnp.where(live, jax.nn.softmax(rule.logits(x))[:, -free:], 0)
    weighted = (p[:, :, None] * z[:, None, :]).reshape(len(z), -1)
    own = matmul(weighted.T, z * members.weights[:, None])
    same_class = jnp.kron(jnp.eye(free), jnp.ones((z.shape[1], z.shape[1])))
    return as_totals(same_class * jnp.tile(own, (1, free)) - gram(weighted, members.weights))


@program
def _errors(rule: LinearRule, total: Wide, l2: Array, terms: Float[Array, "terms 1+d"]) -> Float[Array, "k-1 terms"]:
    k, d = rule.weights.shape
    information = total.value + jnp.diag(jnp.tile(jnp.where(jnp.arange(d + 1) > 0, l2, 0), _free_classes(k)))
    scale = jnp.where(jnp.diag(information) > 0, jnp.diag(information), 1) ** -0.5
    eigenvalues, vectors = eigh(information * scale[:, None] * scale[None])
    curved = eigenvalues > 1e-12 * eigenvalues.max()

    # The bias is the score at the centre, less weights · centre.
    centred = terms - terms[:, :1] * jnp.pad(rule.centre.value, (1, 0))[None]
    against_first = (jnp.eye(k)[1:] - jnp.eye(k)[:1])[:, -_free_classes(k) :]
    squares = matmul(jnp.kron(against_first, centred) * scale[None], vectors) ** 2
    variance = matmul(squares, jnp.where(curved, 1 / eigenvalues, 0))
    estimable = jnp.where(curved[None], 0, squares).sum(1) <= 1e-10 * squares.sum(1)
    return jnp.where(estimable, jnp.sqrt(variance), jnp.nan).reshape(k - 1, -1)
