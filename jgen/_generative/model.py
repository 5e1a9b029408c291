"""Fitted classifiers, as users hold them."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jgen._families.contract import Density, Family, Method, Reader
from jgen._families.gaussian import Gaussian
from jgen._families.gaussian.densities import TiedDensity
from jgen._families.gaussian.projection import Projection
from jgen._families.product import part_at, parts_of
from jgen._generative import novelty
from jgen._generative.bayes import BayesRule, ClassPrior, estimate_rule
from jgen._generative.imputation import impute
from jgen._generative.sampling import sample
from jgen._generative.summary import Summary, Widths
from jgen._numerics.checks import cast_floats, poison
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.platform.products import matmul
from jgen._numerics.statistics import as_values
from jgen._prediction import outputs
from jgen._prediction.evaluation import evaluate, on_device
from jgen._prediction.model import Model, transformable
from jgen.conjugate import Dirichlet


class Classifier(Model):
    """A generative classifier. It keeps its `summary`, so it can be merged or estimated afresh."""

    rule: BayesRule
    summary: Summary
    given_class_prior: ClassPrior
    method: Method = eqx.field(static=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        rule, summary = state["rule"], state["summary"]
        # A Gaussian density of 0.2.0 has other fields. It is estimated again, as one from a file is.
        if any(
            "covariance" in vars(part_at(rule.density, keys)) and isinstance(part, Gaussian)
            for keys, part in parts_of(rule.family)
        ):
            with precision_of(summary.dtype):
                state["rule"] = _estimate(rule.family, summary, state["method"], state["given_class_prior"])[0]
        super().__setstate__(state)

    @transformable
    def log_likelihood(self, x: Any) -> Float[Array, "n k"]:
        """The normalised log p(x | class)."""
        return on_device(evaluate(self, outputs.log_likelihood, x))

    @transformable
    def log_density(self, x: Any) -> Float[Array, " n"]:
        """log p(x), over all classes. It is low for a novel row."""
        return on_device(evaluate(self, outputs.log_density, x))

    @transformable
    def mahalanobis(self, x: Any, *, relative: bool = False) -> Float[Array, "n k"]:
        """Squared distances to each Gaussian class; if `relative`, less that to one Gaussian of all training rows."""
        if not isinstance(self.family, Gaussian):
            raise AttributeError("Only a Gaussian model has Mahalanobis distances. Use log_density.")
        with precision_of(self.dtype):
            background = _background(self.family, self.summary, self.method) if relative else None
        return on_device(evaluate(self, novelty.distances, x, (self.rule, background)))

    @transformable
    def sample(self, key: PRNGKeyArray, labels: Any, *, lengths: Any = None) -> Any:
        """One row from each label's class, in the form that `fit` takes.

        `lengths` is the number of tokens in a Multinomial or Markov row: one number, one for each row, or for a
        `Product` a dict of either. It defaults to the class's mean in training.
        """
        with precision_of(self.dtype):
            return sample(self.rule, self.summary, key, labels, lengths)

    @transformable
    def impute(self, x: Any) -> Any:
        """`x` with each missing Gaussian cell replaced by its mean, given the rest of its row.

        NumPy input comes back as NumPy, with its other cells untouched.
        """
        return impute(self, x)

    def posterior(self) -> Any:
        """The conjugate posterior of the parameters, batched over the classes."""
        with precision_of(self.dtype):
            return _posterior(self.family, self.summary)

    def log_evidence(self) -> Float[Array, ""]:
        """log p(training rows | labels) under the prior; with a Dirichlet `class_prior`, log p(rows, labels)."""
        with precision_of(self.dtype):
            return _log_evidence(self.family, self.summary, self.given_class_prior)

    def projection(self) -> Projection:
        """Fisher's discriminant directions, for a tied Gaussian."""
        with precision_of(self.dtype):
            return _projection(self._tied("discriminant directions"), self.class_prior)

    @transformable
    def project(self, x: Any) -> Float[Array, "n r"]:
        """The rows on the min(k − 1, d) discriminant directions, best first."""
        return on_device(evaluate(self, outputs.projected, x, self.projection()))

    @property
    def weights(self) -> Float[Array, "k d"]:
        """For a tied Gaussian, the probabilities are the softmax of `x @ weights.T + bias`."""
        return self._tied("weights", linear=True).weights

    @property
    def bias(self) -> Float[Array, " k"]:
        density = self._tied("a bias", linear=True)
        with precision_of(self.dtype):
            return density.offsets + self.rule.log_prior - matmul(density.scaled_weights, density.centre.value)

    @property
    def family(self) -> Family:
        return self.rule.family

    @property
    def density(self) -> Density:
        """The fitted parameters, such as `means`, `covariance`, `probabilities` or `rates`."""
        return self.rule.density

    @property
    def class_prior(self) -> Float[Array, " k"]:
        with precision_of(self.dtype):
            return jnp.exp(self.rule.log_prior)

    @property
    def num_classes(self) -> int:
        return self.rule.log_prior.shape[-1]

    @property
    def dtype(self) -> jnp.dtype:
        return self.rule.log_prior.dtype

    @property
    def widths(self) -> Widths:
        return self.summary.widths

    @property
    def reader(self) -> Reader:
        return self.rule.family

    def _tied(self, what: str, linear: bool = False) -> TiedDensity:
        if not isinstance(self.density, TiedDensity):
            raise AttributeError(f'Only a Gaussian("tied") model has {what}.')
        if linear and self.density.dof is not None:
            raise AttributeError(f'The "predictive" method is not linear, so the model lacks {what}.')
        return self.density


_background = jax.jit(novelty.background, static_argnums=2)
_estimate = jax.jit(estimate_rule, static_argnums=2)
_projection = jax.jit(Projection.of)


@jax.jit
def _posterior(family: Family, summary: Summary) -> Any:
    return cast_floats(family, summary.dtype).posterior(as_values(summary.statistics))


@jax.jit
def _log_evidence(family: Family, summary: Summary, class_prior: ClassPrior) -> Float[Array, ""]:
    family, class_prior = cast_floats((family, class_prior), summary.dtype)
    evidence = family.log_evidence(as_values(summary.statistics))
    if isinstance(class_prior, Dirichlet):
        evidence += class_prior.log_sequence_probability(summary.counts)
    return poison(evidence, jnp.isnan(summary.counts).any())
