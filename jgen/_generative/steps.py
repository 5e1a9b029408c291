"""The two steps of EM over rows of which only some have labels."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jgen._data.block import Block, block_dtype, open_block
from jgen._families.contract import Family, Method
from jgen._families.discrete import log_prior_at
from jgen._generative.bayes import BayesRule, ClassPrior, rule_of
from jgen._generative.summary import Summary, summarize_block, summarize_members
from jgen._numerics.checks import cast_floats
from jgen._numerics.members import SoftMembers
from jgen._numerics.special import any_true
from jgen._numerics.statistics import as_values
from jgen._numerics.wide import Wide, widen
from jgen.conjugate import Dirichlet

UNLABELLED = -2
"""In a block, −1 already stands for an invalid label."""


def summarize_labelled(num_classes: int, family: Family, block: Block) -> Summary:
    return summarize_block(num_classes, family, _weighted(family, block, 0))


def expect(family: Family, rule: BayesRule, unlabelled_weight: Array, block: Block) -> tuple[Summary, Wide]:
    """The summary with each unlabelled row shared out by `rule`, and the log-likelihood of the block."""
    assert block.y is not None
    num_classes, unlabelled = len(rule.known), block.y == UNLABELLED
    family = cast_floats(family, rule.log_prior.dtype)
    x, members, bad = open_block(family, _weighted(family, block, unlabelled_weight), num_classes)
    labels, scores = members.targets(), rule.log_likelihood(x)
    # A row of no weight may be impossible under every class.
    scores = jnp.where(
        ((members.weights == 0) & ~jnp.isfinite((scores + rule.log_prior[None]).max(1)))[:, None], 0, scores
    )
    joint = scores + rule.log_prior[None]
    # A class prior of 0 for a class that has labelled rows is a constant, and is left out.
    own = jnp.where(labels > 0, jnp.where(jnp.isneginf(rule.log_prior)[None], scores, joint), 0).sum(1)
    terms = jnp.where(members.weights == 0, 0, jnp.where(unlabelled, jax.nn.logsumexp(joint, 1), own))
    shares = jnp.where(unlabelled[:, None], jax.nn.softmax(joint), labels)
    # A row that is impossible under every class has NaN shares.
    summary = summarize_members(family, x, SoftMembers(members.weights, shares), bad | any_true(jnp.isnan(shares)))
    return summary, widen((members.weights * terms).sum())


def maximize(
    family: Family, summary: Summary, anchor: Summary, method: Method, class_prior: ClassPrior
) -> tuple[BayesRule, Float[Array, ""]]:
    """The estimate whose prior is tuned to `anchor`, and the log-prior that it maximises with the likelihood."""
    family, class_prior = cast_floats((family, class_prior), summary.dtype)
    held = as_values(anchor.statistics)
    estimated = family.estimate_held(as_values(summary.statistics), held, method)
    rule = rule_of(family, summary, estimated, method, class_prior)[0]
    log_prior = family.log_prior(rule.density, held, method)
    if isinstance(class_prior, Dirichlet):
        log_prior += log_prior_at(class_prior, jnp.exp(rule.log_prior), method)
    return rule, jnp.asarray(log_prior, summary.dtype)


def _weighted(family: Family, block: Block, unlabelled_weight: Array | int) -> Block:
    """The block with its unlabelled rows weighted, and in class 0."""
    assert block.y is not None
    unlabelled, dtype = block.y == UNLABELLED, block_dtype(family, block.x)
    factors = jnp.where(unlabelled, jnp.asarray(unlabelled_weight, dtype), 1)
    weights = factors if block.weights is None else factors * block.weights
    return block._replace(y=jnp.where(unlabelled, 0, block.y), weights=weights)
