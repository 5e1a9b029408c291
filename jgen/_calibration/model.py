"""A calibrated model, as users hold it."""

from __future__ import annotations

from dataclasses import replace

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jgen._calibration.inputs import Form, SharedReader
from jgen._calibration.rule import PooledRule
from jgen._families.contract import Reader, Widths
from jgen._generative.bayes import ClassPrior, class_probabilities
from jgen._generative.pipeline import checked_options
from jgen._numerics.checks import cast_floats, is_traced, poison
from jgen._numerics.errors import NoEstimateError
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.special import log
from jgen._prediction.model import Model
from jgen._programs import program
from jgen._registry import register
from jgen.conjugate import Dirichlet


@register("jgen.CalibratedClassifier")
class CalibratedClassifier(Model):
    """One or more models, weighted so as to predict held-out rows well. `fit_calibrated` and `calibrate` make it.

    Its logits are `log_prior + biases + Σ weight × softened(s)`, where s is an expert's log-probabilities.

    Arguments:

    - `experts`, `names`: the models that have weight. Each takes its own parts of `x`, and can sample or score novelty.
    - `weights`, `biases`: fitted to held-out scores.
    - `blends`: how each expert's scores are softened: the shares of c asinh(s / c) for c of 400, 20 and 1.
    - `worth`: for each expert, how much higher the held-out log-loss is without it.
    - `log_loss`: the mean over the held-out rows, or NaN if none could be held out.
    - `log_prior`, `counts`: the class probabilities in use, and the weight of each class in the fit.
    - `form`, `columns`: how `x` is read, and how many columns each input has.

    >>> import jgen
    >>> model = jgen.fit_calibrated(jgen.Bernoulli(), [[1]] * 5 + [[0]] * 5, [0] * 5 + [1] * 5)
    >>> model.names, model.predict([[1], [0]]).tolist()
    (('Bernoulli',), [0, 1])
    """

    experts: tuple[Model, ...]
    weights: Float[Array, " m"]
    blends: Float[Array, "m curves"]
    biases: Float[Array, " k"]
    log_prior: Float[Array, " k"]
    counts: Float[Array, " k"]
    worth: Float[Array, " m"]
    log_loss: Float[Array, ""]
    names: tuple[str, ...] = eqx.field(static=True)
    form: Form = eqx.field(static=True)
    columns: Widths = eqx.field(static=True)

    def with_class_prior(self, class_prior: ArrayLike | Dirichlet | None) -> CalibratedClassifier:
        """The model for rows whose classes have other probabilities, as `jgen.with_class_prior` gives it.

        Arguments:

        - `class_prior`: fixed probabilities [k], a `Dirichlet`, or `None` for the training frequencies.
        """
        with precision_of(self.dtype):
            log_prior = _log_prior(self.counts, checked_options("mean", class_prior, self.num_classes))
        if not is_traced(log_prior) and np.isnan(log_prior).any():
            raise NoEstimateError(
                "Class {label} had no rows, so its class_prior must be 0.", {"label": int(np.argmin(self.counts))}
            )
        return replace(self, log_prior=log_prior)

    @property  # type: ignore[misc]
    def rule(self) -> PooledRule:  # type: ignore[override]
        rules, readers = zip(*((expert.rule, expert.reader) for expert in self.experts), strict=True)
        return PooledRule(rules, readers, self.weights, self.blends, self.biases, self.log_prior)

    @property
    def class_prior(self) -> Float[Array, " k"]:
        """The probability of each class before a row is seen."""
        with precision_of(self.dtype):
            return jnp.exp(self.log_prior)

    @property
    def num_classes(self) -> int:
        """k, counting any class that had no rows."""
        return self.log_prior.shape[-1]

    @property
    def dtype(self) -> jnp.dtype:
        """The precision of every prediction."""
        return self.log_prior.dtype

    @property
    def widths(self) -> Widths:
        """The number of columns that each part of `x` must have."""
        return self.columns

    @property
    def reader(self) -> Reader:
        """What `x` may hold: whatever every expert takes."""
        return SharedReader(tuple(expert.reader for expert in self.experts), self.form)


@program
def _log_prior(counts: Float[Array, " k"], class_prior: ClassPrior) -> Float[Array, " k"]:
    probabilities = class_probabilities(counts, cast_floats(class_prior, counts.dtype), "mean")
    return poison(log(probabilities), ((counts == 0) & (probabilities != 0)).any())
