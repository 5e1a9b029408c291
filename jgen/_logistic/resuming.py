"""A logistic fit whose search sets off from an earlier model, as along a path of penalties."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jgen._data.dataset import Dataset
from jgen._logistic import solvers
from jgen._logistic.fit import LogisticInfo, pose, solve, survey_kernel
from jgen._logistic.model import LogisticClassifier
from jgen._logistic.options import LogisticOptions
from jgen._logistic.steps.problem import Problem
from jgen._logistic.steps.rule import LinearRule
from jgen._numerics.checks import cast_floats
from jgen._numerics.platform.products import matmul
from jgen._numerics.special import divide
from jgen._numerics.wide import difference
from jgen._programs import program


def resume(rule: LinearRule, data: Dataset, options: LogisticOptions) -> tuple[LogisticClassifier, LogisticInfo]:
    """If `rule` does worse than the class frequencies alone, the search starts from those."""
    rows = data.rows(data.num_classes * data.x.width, 2 * data.num_classes).reusable()
    problem, starts = pose(rows.reduce(survey_kernel(data, options)), options, data)
    return solve(rows, rows, problem, _starts(problem, starts, rule), options, data, solvers.to_the_end)


@program
def _starts(problem: Problem, starts: Float[Array, "2 rows d_plus_1"], rule: LinearRule) -> Array:
    """`starts`, with the inverse of `problem.rule` in second place."""
    rule = cast_floats(rule, starts.dtype)
    weights, offsets = rule.weights, rule.offsets + matmul(rule.weights, difference(problem.centre, rule.centre))
    if problem.basis is not None:
        # Columns in very different units would cost the solution its digits.
        lengths = jnp.linalg.norm(problem.basis, axis=0, keepdims=True)
        weights = jnp.linalg.lstsq(divide(problem.basis, lengths).T, divide(weights, lengths).T)[0].T
    rows = jnp.concatenate([weights, offsets[:, None]], 1)
    point = divide(rows[1:] - rows[:1] if len(rows) == 2 else rows, problem.scale)
    return starts.at[1].set(jnp.where(jnp.isfinite(point).all(), point, starts[1]))
