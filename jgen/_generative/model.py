"""A fitted generative classifier, as users hold it."""

from __future__ import annotations

from functools import partial
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree
from numpy.typing import ArrayLike

from jgen._families.contract import Family, Method, Reader, Widths
from jgen._generative import scores
from jgen._generative.bayes import BayesRule, ClassPrior
from jgen._generative.imputation import impute
from jgen._generative.sampling import sample
from jgen._generative.summary import Summary
from jgen._numerics.checks import cast_floats, poison
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.statistics import as_values
from jgen._prediction.evaluation import evaluate, on_device
from jgen._prediction.model import Model, transformable
from jgen._programs import program
from jgen._registry import register
from jgen.conjugate import Dirichlet


@register("jgen.Classifier")
class Classifier(Model):
    """A generative classifier, as `fit` and `estimate` make it.

    Arguments:

    - `rule`: the `family`, its fitted `density` and the class probabilities. Predictions need nothing else.
    - `summary`: what it was estimated from, for merging or estimating afresh. A file may leave it out, and so may a
      family whose summary is very large.
    - `given_class_prior`, `method`: the options of the fit.
    - `columns`: how many each input has.

    >>> import jgen
    >>> model = jgen.fit(jgen.Gaussian("tied"), [[0], [1], [2], [4], [5], [6]], [0, 0, 0, 1, 1, 1], method="ml")
    >>> model.predict([[2.5], [3.5]]).tolist(), round(float(model.weights[1, 0] - model.weights[0, 0]))
    ([0, 1], 6)
    """

    rule: BayesRule
    summary: Summary | None
    given_class_prior: ClassPrior
    method: Method = eqx.field(static=True)
    columns: Widths = eqx.field(static=True)

    @transformable
    def log_likelihood(self, x: PyTree) -> Float[Array, "n k"]:
        """The normalised log p(x | class), [n, k].

        Arguments:

        - `x`: the rows, in the form that the fit took.
        """
        return on_device(evaluate(self, scores.log_likelihood, x))

    @transformable
    def log_density(self, x: PyTree) -> Float[Array, " n"]:
        """log p(x), over all classes. It is low for a novel row.

        Arguments:

        - `x`: the rows, in the form that the fit took.
        """
        return on_device(evaluate(self, scores.log_density, x))

    @transformable
    def mahalanobis(self, x: PyTree, *, relative: bool = False) -> Float[Array, "n k"]:
        """Squared distances to each Gaussian class, [n, k].

        Arguments:

        - `x`: the rows, in the form that the fit took.
        - `relative`: subtract the distance to one Gaussian of all the training rows.
        """
        with precision_of(self.dtype):
            base = _background(self.family, self.summary_for("A relative distance"), self.method) if relative else None
        return on_device(evaluate(self, scores.distances, x, (self.rule, base)))

    @transformable
    def sample(self, key: PRNGKeyArray, labels: ArrayLike, *, lengths: PyTree = None) -> PyTree:
        """One row from each label's class, in the form that `fit` takes.

        Arguments:

        - `key`: a JAX random key.
        - `labels`: the class of each row to draw, [n].
        - `lengths`: the number of tokens in a Multinomial or Markov row: one number, one for each row, or for a
          `Product` a dict of either. It defaults to the class's mean in training.
        """
        with precision_of(self.dtype):
            return sample(self.rule, self.summary, key, labels, lengths)

    @transformable
    def impute(self, x: PyTree) -> PyTree:
        """`x` with each missing Gaussian cell replaced by its mean, given the rest of its row.

        NumPy input comes back as NumPy, with its other cells untouched.

        Arguments:

        - `x`: the rows, in the form that the fit took.
        """
        return impute(self, x)

    def posterior(self) -> PyTree:
        """The conjugate posterior of the parameters, batched over the classes."""
        with precision_of(self.dtype):
            return _posterior(self.family, self.summary_for("The posterior"))

    def log_evidence(self) -> Float[Array, ""]:
        """log p(training rows | labels) under the prior; with a Dirichlet `class_prior`, log p(rows, labels)."""
        with precision_of(self.dtype):
            return _log_evidence(self.family, self.summary_for("The evidence"), self.given_class_prior)

    def projection(self) -> Any:
        """Fisher's discriminant `directions` and their `explained` shares, for a tied Gaussian."""
        with precision_of(self.dtype):
            return _projection(self._tied("projection", "discriminant directions"), self.class_prior)

    @transformable
    def project(self, x: PyTree) -> Float[Array, "n r"]:
        """The rows on the min(k − 1, d) discriminant directions, best first.

        Arguments:

        - `x`: the rows, in the form that the fit took.
        """
        return on_device(evaluate(self, scores.projected, x, (self.rule, self.projection())))

    @property
    def weights(self) -> Float[Array, "k d"]:
        """For a tied Gaussian, the probabilities are the softmax of `x @ weights.T + bias`."""
        with precision_of(self.dtype):
            return self._tied("linear_form", "weights").linear_form(self.rule.log_prior)[0]

    @property
    def bias(self) -> Float[Array, " k"]:
        with precision_of(self.dtype):
            return self._tied("linear_form", "a bias").linear_form(self.rule.log_prior)[1]

    @property
    def family(self) -> Family:
        return self.rule.family

    @property
    def density(self) -> Any:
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
        return self.columns

    @property
    def reader(self) -> Reader:
        return self.rule.family

    def summary_for(self, purpose: str) -> Summary:
        """`summary`, or an error that says that `purpose` needs it."""
        if self.summary is None:
            raise ValueError(
                f"{purpose} needs the model's summary, which it lacks. It was left out when it was saved, or was too "
                "large to keep, or the model was built from a given density."
            )
        return self.summary

    def _tied(self, method: str, what: str) -> Any:
        if not hasattr(self.density, method):
            raise AttributeError(f'Only a Gaussian("tied") model has {what}.')
        return self.density


@program
def _projection(density: Any, class_prior: Float[Array, " k"]) -> PyTree:
    return density.projection(class_prior)


@partial(program, static_argnums=2)
def _background(family: Family, summary: Summary, method: Method) -> BayesRule:
    density = family.background(as_values(summary.statistics), method)
    return BayesRule(family, density, jnp.zeros(1, summary.dtype), jnp.ones(1, bool))


@program
def _posterior(family: Family, summary: Summary) -> PyTree:
    return cast_floats(family, summary.dtype).posterior(as_values(summary.statistics))


@program
def _log_evidence(family: Family, summary: Summary, class_prior: ClassPrior) -> Float[Array, ""]:
    family, class_prior = cast_floats((family, class_prior), summary.dtype)
    evidence = family.log_evidence(as_values(summary.statistics))
    if isinstance(class_prior, Dirichlet):
        evidence += class_prior.log_sequence_probability(summary.counts)
    return poison(evidence, jnp.isnan(summary.counts).any())
