"""Kernel landmarks by Nyström's method (Williams and Seeger, 2001): k(x, L) K(L, L)^(−1/2), for landmarks L.

Guided by the labels, a pilot regression on fewer landmarks comes first. Rows are stretched in the directions in which
it is steep (after Radhakrishnan and others, 2024), and landmarks are drawn more often where it errs.
"""

from functools import partial
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jgen._families.contract import Input, changed
from jgen._families.mapped.map import Map, check_columns
from jgen._families.mapped.options import positive_number, seed_array, whole_number
from jgen._numerics.linalg import add_diagonal
from jgen._numerics.members import Members
from jgen._numerics.platform.gram import gram
from jgen._numerics.platform.lapack import cholesky, eigh, invert_lower
from jgen._numerics.platform.products import matmul
from jgen._numerics.platform.sizes import round_up
from jgen._numerics.quantiles import FEWEST_AVERAGED
from jgen._numerics.special import divide
from jgen._numerics.wide import Real, take_rows
from jgen._programs import program
from jgen._registry import register
from jgen.maps._kernel import Scaling, kernel, squared_distances

_FEWEST_SAMPLE_ROWS, _SAMPLE_ROWS_EACH, _LEAST_WIDTH, _PILOT_LANDMARKS = 2**12, 4, 32, 256
# Directions of the landmarks' kernel matrix below this share of the largest are rounding noise in float32.
_LEAST_EIGENVALUE = 1e-6
_PILOT_RIDGE = 0.1
# With this many rows for each column, the pilot's slopes are half trusted.
_ROWS_TO_TRUST = 30
_LEAST_ERROR = 0.01
# Wider rows are stretched only along their columns.
_MOST_MIXED_COLUMNS = 1024


@register("jgen.maps.Landmarks")
class Landmarks(Map):
    """Features whose inner products approach the Gaussian kernel exp(−|a − b|² / (`bandwidth`² s²)).

    s² is the training rows' mean squared distance from their mean. Each landmark is the mean of three neighbouring
    rows, and there is at most one for every two rows. A missing cell counts as its column's mean. Give the columns
    one scale first, as `NormalScores` does, and follow with `Gaussian("tied", target="spherical")`.

    Arguments:

    - `count`: the most landmarks, and so features.
    - `bandwidth`: how far the kernel reaches.
    - `guided`: let the labels stretch the directions that part the classes, and draw landmarks to where they meet.
    - `seed`: of the choice of landmarks.

    >>> import jgen
    >>> x = [[i] for i in range(60)]
    >>> family = jgen.Mapped(Landmarks(), jgen.Gaussian("tied", target="spherical"))
    >>> jgen.fit(family, x, [0] * 20 + [1] * 20 + [0] * 20).predict([[5], [30], [55]]).tolist()
    [0, 1, 0]
    """

    bandwidth: Float[Array, ""]
    seed: Int[Array, ""]
    scaling: Scaling | None = eqx.field(repr=False)
    landmarks: Float[Array, "m d"] | None = eqx.field(repr=False)
    whitening: Float[Array, "m m"] | None = eqx.field(repr=False)
    count: int = eqx.field(static=True)
    guided: bool = eqx.field(static=True)

    def __init__(self, count: int = 512, *, bandwidth: "ArrayLike" = 1.25, guided: bool = True, seed: int = 0) -> None:
        self.count, self.guided = whole_number(count, "count", 1, 2**13), bool(guided)
        self.bandwidth, self.seed = positive_number(bandwidth, "bandwidth"), seed_array(seed)
        self.scaling = self.landmarks = self.whitening = None

    def inputs(self) -> Input:
        return Input.MEASUREMENTS

    def width(self, columns: int) -> int:
        return self.count if self.landmarks is None else len(self.landmarks)

    def fills_missing(self) -> bool:
        return True

    def sample_size(self) -> int:
        return max(_FEWEST_SAMPLE_ROWS, _SAMPLE_ROWS_EACH * self.count) if self.scaling is None else 0

    def learned(self, x: Real, members: Members, key: PRNGKeyArray) -> Self:
        if self.scaling is not None:
            return self
        # With fewer landmarks than rows, no algebra on the landmarks can give the rows back.
        used = int(np.clip(np.count_nonzero(np.asarray(members.weights)) // 2, 1, self.count))
        width = min(self.count, round_up(max(used, _LEAST_WIDTH)))
        bandwidth = np.asarray(self.bandwidth, members.weights.dtype)
        found = _chosen(self.guided, x, members, *jax.device_put((np.arange(width) < used, bandwidth)), key, self.seed)
        return changed(self, scaling=found[0], landmarks=found[1], whitening=found[2])

    def features(self, x: Real) -> Float[Array, "n m"]:
        assert self.scaling is not None and self.landmarks is not None and self.whitening is not None
        check_columns(self, x.shape[1], self.landmarks.shape[1])
        return matmul(kernel(self.scaling(x), self.landmarks), self.whitening)


@partial(program, static_argnums=0)
def _chosen(
    guided: bool,
    x: Real,
    members: Members,
    used: Bool[Array, " m"],
    bandwidth: Float[Array, ""],
    key: PRNGKeyArray,
    seed: Int[Array, ""],
) -> tuple[Scaling, Float[Array, "m d"], Float[Array, "m m"]]:
    """The scaling, the landmarks and their whitening."""
    shares = divide(members.weights, members.weights.sum())
    luck = jax.random.uniform(jax.random.fold_in(key, seed), (len(shares), 2), jnp.float32, 1e-7).astype(shares.dtype)
    scaling, appeal = Scaling.of(x, shares).times(1 / bandwidth), shares
    if guided:
        rows, few = scaling(x), used[:_PILOT_LANDMARKS]
        slopes, errors = _pilot(rows, shares, members.targets(), _centres(rows, appeal, few, luck), few)
        scaling, appeal = _stretched(scaling, slopes, shares), shares * (errors + _LEAST_ERROR)
        scaling = scaling.times(divide(1, bandwidth * jnp.sqrt((shares[:, None] * scaling(x) ** 2).sum())))
    landmarks = _centres(scaling(x), appeal, used, luck)
    return scaling, landmarks, _whitening(landmarks, used)


def _centres(
    rows: Float[Array, "n d"], appeal: Float[Array, " n"], used: Bool[Array, " m"], luck: Float[Array, "n 2"]
) -> Float[Array, "m d"]:
    """Rows drawn without replacement in proportion to their `appeal`, each averaged with its nearest neighbours."""
    drawn = lax.top_k(appeal / -jnp.log(luck[:, 0]), len(used))[1]
    # Chance decides among neighbours that are about as near, where rounding otherwise would.
    distances = (squared_distances(take_rows(rows, drawn), rows) + 0.01) * (1 + luck[None, :, 1] / 10)
    nearness, neighbours = lax.top_k(jnp.where(appeal[None] > 0, -distances, -jnp.inf), FEWEST_AVERAGED)
    found = (used[:, None] & (nearness > -jnp.inf)).astype(rows.dtype)[..., None]
    return divide((found * take_rows(rows, neighbours)).sum(1), found.sum(1))


def _whitening(landmarks: Float[Array, "m d"], used: Bool[Array, " m"]) -> Float[Array, "m m"]:
    """Along the kernel's eigenvectors the features are nearly uncorrelated, and a repeated landmark gives a zero."""
    values, vectors = eigh(jnp.where(used[:, None] & used[None], kernel(landmarks, landmarks), 0))
    # This is λ^(−1/2), but fades to 0 at the least eigenvalue, so that rounding cannot switch a direction on or off.
    factors = divide(jnp.sqrt(jnp.maximum(values - _LEAST_EIGENVALUE * values.max(), 0)), values)
    return jnp.where(used[:, None], vectors * factors[None], 0)[:, ::-1]


def _pilot(
    rows: Float[Array, "n d"],
    shares: Float[Array, " n"],
    targets: Float[Array, "n k"],
    landmarks: Float[Array, "m d"],
    used: Bool[Array, " m"],
) -> tuple[Float[Array, "n d"], Float[Array, " n"]]:
    """By a kernel ridge regression of the classes: the gradient of each row's own score, and its squared error."""
    similarities, whitening = kernel(rows, landmarks), _whitening(landmarks, used)
    features, targets = (a - matmul(shares, a)[None] for a in (matmul(similarities, whitening), targets))
    effective_rows = divide(1, (shares**2).sum())
    inverse = invert_lower(cholesky(add_diagonal(gram(features, shares), divide(_PILOT_RIDGE, effective_rows))))
    solution = matmul(inverse.T, matmul(inverse, matmul(features.T, shares[:, None] * targets)))
    errors = ((matmul(features, solution) - targets) ** 2).sum(1)
    pulls = similarities * matmul(targets, matmul(whitening, solution).T)
    return matmul(pulls, landmarks) - pulls.sum(1, keepdims=True) * rows, errors


def _stretched(scaling: Scaling, slopes: Float[Array, "n d"], shares: Float[Array, " n"]) -> Scaling:
    """By a power of the slopes' mean outer product, which is drawn halfway to its diagonal. Few rows stretch little."""
    columns = (scaling.factors > 0).sum(dtype=shares.dtype)
    trust = 1 / (1 + _ROWS_TO_TRUST * columns * (shares**2).sum())

    def power(values: Array) -> Array:
        return jnp.where(values.max() > 0, divide(jnp.maximum(values, 0), values.max()), 1) ** (trust / 2)

    squares = matmul(shares, slopes**2)
    if len(squares) > _MOST_MIXED_COLUMNS:
        return scaling.times(power(squares))
    values, vectors = eigh(add_diagonal(gram(slopes, shares), squares))
    return Scaling(scaling.centre, scaling.factors, matmul(vectors * power(values)[None], vectors.T))
