"""Random Fourier features (Rahimi and Recht, 2007): √(2/m) (cos ω·x, sin ω·x), for m/2 normal frequencies ω."""

from functools import partial
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jgen._families.contract import Input, changed
from jgen._families.mapped.map import Map, check_columns
from jgen._families.mapped.options import positive_number, seed_array, whole_number
from jgen._numerics.members import Members
from jgen._numerics.platform.products import matmul
from jgen._numerics.special import divide
from jgen._numerics.wide import Real, leading
from jgen._programs import program
from jgen._registry import register
from jgen.maps._kernel import Scaling

_SAMPLE_ROWS = 2**12


@register("jgen.maps.RandomFeatures")
class RandomFeatures(Map):
    """Features whose inner products approach the Gaussian kernel exp(−|a − b|² / (`bandwidth`² s²)).

    s² is the training rows' mean squared distance from their mean. A missing cell counts as its column's mean.

    Arguments:

    - `count`: how many features, an even number.
    - `bandwidth`: how far the kernel reaches.
    - `seed`: of the frequencies.

    >>> import jgen
    >>> family = jgen.Mapped(RandomFeatures(8), jgen.Gaussian("diag"))
    >>> jgen.learn(family, [[0], [1], [2]], [0, 0, 1]).map([[1]]).shape
    (1, 8)
    """

    bandwidth: Float[Array, ""]
    seed: Int[Array, ""]
    scaling: Scaling | None = eqx.field(repr=False)
    frequencies: Float[Array, "d half"] | None = eqx.field(repr=False)
    count: int = eqx.field(static=True)

    def __init__(self, count: int = 512, *, bandwidth: "ArrayLike" = 1.0, seed: int = 0) -> None:
        self.count = whole_number(count, "count", 2, 2**20)
        if count % 2:
            raise ValueError(f"count must be even, for a sine and a cosine of each frequency, not {count}.")
        self.bandwidth, self.seed = positive_number(bandwidth, "bandwidth"), seed_array(seed)
        self.scaling = self.frequencies = None

    def inputs(self) -> Input:
        return Input.MEASUREMENTS

    def width(self, columns: int) -> int:
        return self.count

    def fills_missing(self) -> bool:
        return True

    def sample_size(self) -> int:
        return _SAMPLE_ROWS if self.scaling is None else 0

    def learned(self, x: Real, members: Members, key: PRNGKeyArray) -> Self:
        if self.scaling is not None:
            return self
        scaling, frequencies = _drawn(self.count // 2, x, members.weights, key, self.seed)
        return changed(self, scaling=scaling, frequencies=frequencies)

    def features(self, x: Real) -> Float[Array, "n m"]:
        assert self.scaling is not None and self.frequencies is not None
        check_columns(self, x.shape[1], len(self.frequencies))
        angles = matmul(self.scaling(x), self.frequencies / self.bandwidth)
        return jnp.concatenate([jnp.cos(angles), jnp.sin(angles)], 1) * (2 / self.count) ** 0.5


@partial(program, static_argnums=0)
def _drawn(
    count: int, x: Real, weights: Float[Array, " n"], key: PRNGKeyArray, seed: Int[Array, ""]
) -> tuple[Scaling, Float[Array, "d count"]]:
    shares = divide(weights, weights.sum())
    scaling, key = Scaling.of(x, shares), jax.random.fold_in(key, seed)
    # A column's frequencies follow from its values and not its place, so other columns and their order do not matter.
    names = jnp.where(scaling.factors > 0, _fingerprints(x, weights), 0)
    repeats = jnp.tril(names[:, None] == names[None], -1).sum(1)

    def of_column(name: Array, repeat: Array) -> Array:
        return jax.random.normal(jax.random.fold_in(jax.random.fold_in(key, name), repeat), (count,), weights.dtype)

    return scaling, 2**0.5 * jax.vmap(of_column)(names, repeats)


def _fingerprints(x: Real, weights: Float[Array, " n"]) -> Int[Array, " d"]:
    """A hash of where each column rises from one row to the next."""
    values = leading(x)
    rises = (values[1:] > values[:-1]) & ((weights[1:] > 0) & (weights[:-1] > 0))[:, None]
    salts = jax.random.bits(jax.random.key(0), (len(rises), 1), jnp.uint32)
    return jnp.where(rises, salts, 0).sum(0, dtype=jnp.uint32)
