"""Bayes' rule: p(k | x) = softmax over k of log p(x | k) + log p(k)."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from jgen._data.padding import Shape, is_tiny
from jgen._families.contract import Density, Family, Method, Widths, changed, elastic_inputs, offers
from jgen._families.discrete import point_estimate
from jgen._families.screening import faulty_rows
from jgen._generative.summary import Summary
from jgen._numerics.checks import cast_floats
from jgen._numerics.padding import Size, resized
from jgen._numerics.special import log
from jgen._numerics.statistics import all_finite, as_values
from jgen._prediction.outputs import Rule
from jgen._registry import register
from jgen.conjugate import Dirichlet

ClassPrior = Float[Array, " k"] | Dirichlet | None


@register("jgen.BayesRule")
class BayesRule(Rule):
    """A density and class probabilities. A class that is not `known` has no density."""

    family: Family
    density: Density
    log_prior: Float[Array, " k"]
    known: Bool[Array, " k"]

    def logits(self, x: PyTree) -> Float[Array, "n k"]:
        scores = self.density.log_likelihood(x, relative=True)
        shown = offers(self.family, "shows_faults") and self.family.shows_faults(self.density)
        return self.checked(x, scores + self.log_prior[None], scores if shown else None)

    def log_likelihood(self, x: PyTree) -> Float[Array, "n k"]:
        failed = jnp.isnan(self.log_prior)[None]
        scores = jnp.where(self.known[None], self.density.log_likelihood(x), -jnp.inf)
        return self.checked(x, jnp.where(failed, jnp.nan, scores))

    def squared_distances(self, x: PyTree) -> Float[Array, "n k"]:
        return self.checked(x, jnp.where(self.known[None], self.density.squared_distances(x), jnp.inf))

    def marginal(self) -> "BayesRule":
        """The rule for rows that may have missing cells. Without it such a row is NaN, but compiling is quicker."""
        return replace(self, density=self.density.marginal())

    def shape(self, num_classes: int, widths: Widths, method: Method) -> Shape | None:
        if is_tiny(num_classes, widths) or "axes" not in vars(type(self.density)):
            return None
        return Shape(num_classes, widths, elastic_inputs(self.family, method))

    def with_shape(self, shape: Shape) -> "BayesRule":
        classes = Size(shape.classes, 0)
        log_prior, known = resized(self.log_prior, classes, axes="k=-inf"), resized(self.known, classes)
        density = resized(self.density, shape.sizes, repeat="k")
        return changed(self, density=density, log_prior=log_prior, known=known)

    def checked(self, x: PyTree, scores: Float[Array, "n k"], spoilt: Array | None = None) -> Float[Array, "n k"]:
        return jnp.where(faulty_rows(self.family, x, fitting=False, spoilt=spoilt)[:, None], jnp.nan, scores)


def estimate_rule(
    family: Family, summary: Summary, method: Method, class_prior: ClassPrior, quick: bool = False
) -> tuple[BayesRule, PyTree]:
    """The rule, and the faults of the estimate. Any fault makes `log_prior` NaN."""
    family, class_prior = cast_floats((family, class_prior), summary.dtype)
    estimated = (family.quick() if quick else family).estimate(as_values(summary.statistics), method)
    return rule_of(family, summary, estimated, method, class_prior)


def rule_of(
    family: Family, summary: Summary, estimated: tuple[Density, PyTree], method: Method, class_prior: ClassPrior
) -> tuple[BayesRule, PyTree]:
    """`estimate_rule`, given the family's density and faults."""
    (density, faults), probabilities = estimated, class_probabilities(summary.counts, class_prior, method)
    # A class that neither occurs nor is expected needs no estimate.
    needed = (summary.counts != 0) | (probabilities != 0)
    masks = jax.tree.leaves(faults)
    lacking = jax.tree.reduce(jnp.logical_or, [m.reshape(len(m), -1).any(1) for m in masks], jnp.zeros_like(needed))
    faults = jax.tree.map(lambda mask: (mask.T & jnp.broadcast_to(needed, mask.T.shape)).T, faults)
    sound = all_finite(summary) & (summary.counts.sum() > 0) & ~(lacking & needed).any()
    sound &= jnp.stack([jnp.isfinite(a).all() for a in jax.tree.leaves((family, probabilities))]).all()
    return BayesRule(family, density, jnp.where(sound, log(probabilities), jnp.nan), ~lacking), faults


def class_probabilities(counts: Float[Array, " k"], class_prior: ClassPrior, method: Method) -> Float[Array, " k"]:
    if class_prior is None:
        return counts / counts.sum()
    if not isinstance(class_prior, Dirichlet):
        return class_prior / class_prior.sum()
    probabilities, absent = point_estimate(class_prior, counts, method)
    return jnp.where(absent, jnp.nan, probabilities)
