"""`fit_logistic`: checks its arguments, runs a solver, and reports how the fit went."""

import warnings
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jgen._classifiers.logistic.newton import StandardErrors
from jgen._classifiers.logistic.problem import Parameters, Penalty, Problem, prepare, survey_block
from jgen._core.checks import is_traced, non_negative, poison, positive, transforming
from jgen._core.statistics import MOST_CELLS, all_finite
from jgen._driver import diagnosis, solvers
from jgen._driver.dataset import Dataset, labelled
from jgen._driver.models import Features, LogisticClassifier
from jgen._driver.rows import Rows, kernel
from jgen._driver.sources import Dense

# Beyond this width, factorising the covariance costs more than the steps it saves.
_MOST_WHITENED_COLUMNS = 1024
MOST_STANDARD_ERRORS = 4096

_prepare = jax.jit(prepare, static_argnums=2)


class ConvergenceWarning(UserWarning):
    """A fit stopped short of an optimum, or has none."""


class LogisticInfo(eqx.Module):
    """How a fit went. `steps` counts passes over the data, and `objective` includes the penalty."""

    converged: Bool[Array, ""]
    separable: Bool[Array, ""]
    steps: Int[Array, ""]
    objective: Float[Array, ""]
    log_likelihood: Float[Array, ""]
    error: Float[Array, ""]
    standard_errors: StandardErrors | None

    @property
    def message(self) -> str:
        if self.separable:
            return (
                "The classes are separable, wholly or in part, so no unpenalised fit exists: the weights grow "
                "without bound. Set l2 above 0."
            )
        if self.converged:
            return f"Converged in {self.steps} steps."
        return (
            f"Not converged after {self.steps} steps: the relative gradient is {float(self.error):.1e}. "
            "Allow more steps, or raise l2."
        )


def fit_logistic(
    x: Any,
    y: Any,
    *,
    l2: Any = 1.0,
    l1: Any = 0.0,
    weights: Any = None,
    num_classes: int | None = None,
    intercept: bool = True,
    optimizer: optax.GradientTransformation | None = None,
    batch_size: int | None = None,
    key: PRNGKeyArray | None = None,
    max_steps: int | None = None,
    tolerance: Any = None,
    standard_errors: bool = False,
) -> tuple[LogisticClassifier, LogisticInfo]:
    """Minimise Σ weight × loss + `l2`/2 ‖W‖² + `l1` ‖W‖₁. The intercept is not penalised.

    The default solver is preconditioned L-BFGS. With an optax `optimizer`, `key` shuffles batches of
    `batch_size` rows; it works in the same preconditioned coordinates. `max_steps` bounds the passes
    over the data: 2,000 for L-BFGS and 100 otherwise. The fit has converged once the gradient, relative
    to the objective, is below `tolerance`: 1e-5 in float32 and 1e-9 in float64, or 1e-3 with an optimizer.

    >>> model, info = fit_logistic([[0], [0], [0], [1], [1], [1]], [0, 0, 1, 0, 1, 1], l2=0)
    >>> bool(info.converged), round(float(model.predict_proba([[1]])[0, 1]), 3)
    (True, 0.667)
    """
    if optimizer is None and (batch_size is not None or key is not None):
        raise ValueError("batch_size and key need an optimizer, such as optax.adam(0.01): L-BFGS uses all rows.")
    for name, count in (("batch_size", batch_size), ("max_steps", max_steps)):
        if count is not None and count < 1:
            raise ValueError(f"{name} must be at least 1, not {count}.")
    data = labelled(Features(), x, y, weights, num_classes)
    penalty = _penalty(l2, l1, data.dtype)
    _check_size(data, standard_errors)
    if tolerance is None:
        tolerance = 1e-3 if optimizer is not None else 1e-5 if data.dtype == np.float32 else 1e-9
    tolerance = positive(tolerance, "tolerance").astype(data.dtype)

    width = data.x.width
    live = data.rows(data.num_classes * width, 2 * data.num_classes)
    rows = live.reusable()
    correlated = isinstance(data.x, Dense) and penalty.l1 is None and width <= _MOST_WHITENED_COLUMNS
    survey = rows.reduce(kernel(survey_block, static=(correlated, data.num_classes)))
    problem, starts = _prepare(survey, lax.stop_gradient(penalty) if transforming() else penalty, intercept)
    if not transforming() and not np.asarray(problem.total_weight) > 0:
        diagnosis.raise_for_entries(data, fitting=True)
        raise diagnosis.no_weight() if all_finite(survey) else diagnosis.overflow(data.dtype)

    if optimizer is None:
        result = solvers.by_lbfgs(rows, problem, starts, tolerance, max_steps or 2000)
    else:
        key = jax.random.key(0) if key is None else key
        size = min(batch_size or data.num_rows, data.num_rows)
        result = solvers.by_optimizer(rows, problem, starts[0], tolerance, max_steps or 100, optimizer, size, key)
    info = _report(rows, problem, result, standard_errors)
    point = result.point
    if transforming():
        point = solvers.with_implicit_gradient(rows, live, problem, penalty, point)
    elif not info.converged:
        warnings.warn(info.message, ConvergenceWarning, stacklevel=2)
    return _model(problem, point), info


def _penalty(l2: Any, l1: Any, dtype: np.dtype) -> Penalty:
    l2, l1 = non_negative(l2, "l2").astype(dtype), non_negative(l1, "l1").astype(dtype)
    if l2.ndim or l1.ndim:
        raise ValueError("l2 and l1 must be single numbers. To try several, use jax.vmap.")
    return Penalty(l2, l1 if is_traced(l1) or l1 > 0 else None)


def _check_size(data: Dataset, standard_errors: bool) -> None:
    size = (1 if data.num_classes == 2 else data.num_classes) * (data.x.width + 1)
    # The solver remembers dozens of vectors of this size.
    limit = MOST_STANDARD_ERRORS if standard_errors else MOST_CELLS // 8
    if size > limit:
        what = "standard errors" if standard_errors else "logistic regression"
        raise ValueError(f"The model would have {size:,} coefficients, but the limit for {what} is {limit:,}.")


def _report(rows: Rows, problem: Problem, result: solvers.Result, standard_errors: bool) -> LogisticInfo:
    separable = solvers.is_separable(rows, problem, result)
    errors = poison(solvers.standard_errors(rows, problem, result.point), separable) if standard_errors else None
    return _info(problem, result, separable, errors)


@jax.jit
def _info(problem: Problem, result: solvers.Result, separable: Array, errors: StandardErrors | None) -> LogisticInfo:
    objective, log_likelihood = result.value * problem.total_weight, -result.loss * problem.total_weight
    return LogisticInfo(
        result.converged & ~separable, separable, result.steps, objective, log_likelihood, result.error, errors
    )


@jax.jit
def _model(problem: Problem, point: Parameters) -> LogisticClassifier:
    sound = (problem.total_weight > 0) & jnp.isfinite(jnp.stack(jax.tree.leaves(problem.penalty))).all()
    return LogisticClassifier(poison(problem.rule(point), ~sound))
