"""Scores of rows under rules that were fitted without them."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jgen._data.block import Block, open_block
from jgen._families.contract import LeftOut, Method
from jgen._families.left_out import trusted
from jgen._families.screening import faulty_rows
from jgen._generative.bayes import BayesRule, ClassPrior, class_probabilities
from jgen._generative.summary import Summary
from jgen._numerics.checks import cast_floats
from jgen._numerics.members import HardMembers
from jgen._numerics.platform.rowwise import log_softmax
from jgen._numerics.special import log
from jgen._numerics.statistics import as_values


def score_block(rules: BayesRule, block: Block) -> Float[Array, "candidates 2"]:
    """For each of a stack of rules, the weight of the rows that it gets right, and their weighted log-loss.

    A row that is impossible under every class is wrong, and its loss is infinite.
    """
    family = jax.tree.map(lambda leaf: leaf[0], rules.family)
    x, members, _ = open_block(family.skipping(), block, rules.log_prior.shape[1])
    targets = members.targets()
    shares = targets * members.weights[:, None]

    def score(rule: BayesRule) -> Array:
        logits = rule.density.log_likelihood(x, relative=True) + rule.log_prior[None]
        possible = logits.max(1, keepdims=True) != -jnp.inf
        losses = jnp.where(possible, -log_softmax(jnp.where(possible, logits, 0)), jnp.inf)
        loss = (shares * jnp.where((shares != 0) | (losses < jnp.inf), losses, 0)).sum()
        right = jnp.where(possible, jnp.take_along_axis(shares, logits.argmax(1, keepdims=True), 1), 0).sum()
        return jnp.stack([jnp.where(jnp.isnan(loss), jnp.nan, right), loss])

    # Under `vmap`, a density would run its careful formula as well as its fast one.
    return lax.map(score, rules)


def leave_out_block(
    method: Method, rule: BayesRule, summary: Summary, class_prior: ClassPrior, block: Block
) -> Float[Array, "n k"]:
    """Each row's log-probabilities under the fit without it, or NaN where that takes a real refit."""
    x, members, _ = open_block(rule.family, block, summary.num_classes)
    assert isinstance(members, HardMembers)
    labels = jnp.minimum(members.labels, summary.num_classes - 1)
    rows = LeftOut(x, labels, members.weights, block.weights is not None)
    scores = rule.family.leave_out(rule.density, as_values(summary.statistics), method, rows)

    of_class = summary.counts[labels]
    counts = summary.counts[None] - rows.in_own_class(members.weights, summary.num_classes)
    class_prior = cast_floats(class_prior, summary.dtype)
    log_prior = log(jax.vmap(lambda left: class_probabilities(left, class_prior, method))(counts))
    logits = jnp.where(log_prior == -jnp.inf, -jnp.inf, scores + log_prior)
    sound = (members.weights == 0) | (trusted(1 - members.weights / of_class) > 0)
    sound &= ~faulty_rows(rule.family, block.x, fitting=False) & ~jnp.isnan(rule.log_prior[0])
    return jnp.where(sound[:, None], log_softmax(logits), jnp.nan)
