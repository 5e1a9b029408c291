"""What the discrete families share: checks, point estimates and tables of log-probabilities."""

import abc
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import xlogy
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jgen._families.contract import Density, Method
from jgen._numerics.checks import Faults
from jgen._numerics.entries import Entries, may_hold_non_finite, values_of
from jgen._numerics.platform.kernels import column_max
from jgen._numerics.special import divide, log
from jgen._registry import register
from jgen.conjugate import Dirichlet

MISSING_CODE = -1


@register("jgen.LogTable")
class LogTable(eqx.Module):
    """Logarithms of class parameters, split into what all classes share and what tells them apart.

    Zeros are kept aside, because 0 × log 0 must be 0 in a matrix product.
    """

    relative: Float[Array, "size k"]
    shared: Float[Array, "size 1"]
    zeros: Float[Array, "size k"] | None

    @staticmethod
    def of(values: Float[Array, "k size"], method: Method) -> "LogTable":
        largest = column_max(values)[None]
        near = 2 * values > largest
        close = jnp.log1p(jnp.where(near, divide(values - largest, largest), 0))
        relative = jnp.where(near, close, jnp.log(jnp.where(values == 0, 1, divide(values, largest))))
        zeros = (values == 0).astype(values.dtype).T if method in ("ml", "map") else None
        return LogTable(relative.T, jnp.where(largest == 0, 0, log(largest)).T, zeros)

    def total(self, add_up: Callable[[Float[Array, "size c"]], Array], relative: bool) -> Float[Array, "n k"]:
        """Apply `add_up`, which sums rows of a table with non-negative multipliers, to the logarithms."""
        result = add_up(self.relative)
        if not relative:
            result += add_up(self.shared)
        return result if self.zeros is None else jnp.where(add_up(self.zeros) > 0, -jnp.inf, result)


class TokenDensity(Density):
    """A density that says nothing about how many tokens a row has."""

    def sample(self, key: PRNGKeyArray, labels: Int[Array, " n"]) -> Array:
        raise ValueError("A row of tokens needs a length. Use model.sample(key, labels, lengths=...).")

    def sample_of_lengths(self, key: PRNGKeyArray, labels: Int[Array, " n"], lengths: PyTree, longest: int) -> Array:
        return self.sample(key, labels) if lengths is None else self._draw(key, labels, lengths, longest)

    @abc.abstractmethod
    def _draw(self, key: PRNGKeyArray, labels: Int[Array, " n"], lengths: Int[Array, " n"], longest: int) -> Array: ...


def may_have_count_faults(x: Entries) -> Bool[Array, ""]:
    return may_hold_non_finite(x) | (values_of(x).min() < 0)


def count_faults(x: Entries) -> Faults:
    values = values_of(x)
    return {"a count must be finite and not negative": (values < 0) | jnp.isinf(values)}


def code_faults(codes: Float[Array, "r c"]) -> Faults:
    invalid = (codes < MISSING_CODE) | (codes > jnp.floor(codes)) | jnp.isinf(codes)
    return {"a code must be a whole number from 0 up, or −1 or NaN where it is missing": invalid}


def without_noise(remainder: Float[Array, "k d"], total: Float[Array, " k"]) -> Float[Array, "k d"]:
    """Fractional weights leave rounding noise where what remains of `total` should be 0. The gradient stays."""
    noise = total[:, None] * jnp.finfo(total.dtype).eps / 2
    return remainder - lax.stop_gradient(jnp.where(remainder < noise, remainder, 0))


def broadcast_prior(value: Float[Array, "..."], shape: tuple[int, ...], name: str, axes: str) -> Float[Array, "..."]:
    try:
        np.broadcast_to(np.empty(value.shape, bool), shape)
    except ValueError:
        raise ValueError(f"{name} has shape {value.shape}, which does not broadcast to {shape}: {axes}.") from None
    return jnp.broadcast_to(value, shape)


def point_estimate(
    prior: Dirichlet, counts: Float[Array, "*batch c"], method: Method
) -> tuple[Float[Array, "*batch c"], Bool[Array, "*batch"]]:
    """Probabilities, and where they have no estimate. There they are uniform."""
    if method == "ml":
        probabilities = divide(counts, counts.sum(-1, keepdims=True))
    else:
        posterior = updated(prior, counts)
        probabilities = posterior.mode() if method == "map" else posterior.mean()
    absent = ~(probabilities.sum(-1) > 0)
    return jnp.where(absent[..., None], 1 / counts.shape[-1], probabilities), absent


def updated(prior: Dirichlet, counts: Float[Array, "*batch c"]) -> Dirichlet:
    return Dirichlet(prior.concentration + counts)


def log_prior_at(prior: Dirichlet, probabilities: Float[Array, "*batch c"], method: Method) -> Float[Array, ""]:
    """What `point_estimate` maximises besides the likelihood. The mean is the mode of a prior one count stronger."""
    if method == "ml":
        return jnp.zeros((), probabilities.dtype)
    return xlogy(prior.concentration - int(method == "map"), probabilities).sum()


def draw_outcomes(
    key: PRNGKeyArray, cumulative: Float[Array, "rows c"], rows: Int[Array, "*shape"]
) -> Int[Array, "*shape"]:
    """An outcome from each of `rows` of a table of cumulative probabilities, by bisection."""
    outcomes = cumulative.shape[1]
    target = jax.random.uniform(key, rows.shape, cumulative.dtype) * cumulative[rows, -1]
    bits = (outcomes - 1).bit_length()

    def halve(found: Array, step: Array) -> tuple[Array, None]:
        beyond = jnp.minimum(found + step, outcomes - 1)
        return jnp.where(cumulative[rows, beyond - 1] <= target, beyond, found), None

    return lax.scan(halve, jnp.zeros_like(rows), 2 ** jnp.arange(bits, dtype=jnp.int32)[::-1])[0]


def no_estimate(method: Method, subject: str) -> str:
    """The message for a mask that `point_estimate` returned."""
    if method == "map":
        return (
            f"The posterior for {subject} has no single mode: it needs data, and alpha of at least 1 "
            'for outcomes that never occur. Raise alpha or use method="mean".'
        )
    return f'There is no {method!r} estimate for {subject}, as it has no data. Use method="mean".'
