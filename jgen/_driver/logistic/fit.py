"""`fit_logistic`: checks its arguments, runs a solver, and reports how the fit went."""

import dataclasses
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
from jgen._classifiers.logistic.problem import Parameters, Problem, Survey, prepare, survey_block
from jgen._classifiers.logistic.rule import Features
from jgen._core.checks import poison, transforming
from jgen._core.errors import ConvergenceWarning
from jgen._core.statistics import MOST_CELLS, all_finite
from jgen._driver.data import diagnosis
from jgen._driver.data.dataset import Dataset, labelled
from jgen._driver.logistic import second_order, solvers
from jgen._driver.logistic.settings import Settings
from jgen._driver.models import LogisticClassifier
from jgen._driver.rows.base import Kernel, Rows, kernel
from jgen._driver.rows.sources import Dense

# Beyond this width, factorising the covariance costs more than the steps it saves.
_MOST_WHITENED_COLUMNS = 1024
MOST_STANDARD_ERRORS = 4096

_prepare = jax.jit(prepare, static_argnums=2)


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
    settings = Settings.of(l2, l1, intercept, optimizer, batch_size, key, max_steps, tolerance, standard_errors)
    data = labelled(Features(), x, y, weights, num_classes)
    survey_of = survey_kernel(data, settings)
    live = data.rows(data.num_classes * data.x.width, 2 * data.num_classes)
    rows = live.reusable()
    problem, starts = pose(rows.reduce(survey_of), settings, data)
    problem, result = settings.solve(rows, problem, starts, solvers.to_the_end)
    return conclude(rows, live, problem, result, settings)


def survey_kernel(data: Dataset, settings: Settings) -> Kernel:
    """What the first pass computes for rows like `data`. A model that is too large is refused."""
    _check_size(data, settings.standard_errors)
    correlated = isinstance(data.x, Dense) and not settings.has_l1 and data.x.row_cells <= _MOST_WHITENED_COLUMNS
    return kernel(survey_block, static=(correlated, data.num_classes))


def pose(survey: Survey, settings: Settings, data: Dataset) -> tuple[Problem, Array]:
    """The problem and its starting points."""
    penalty = settings.penalty(data.dtype)
    problem, starts = _prepare(survey, lax.stop_gradient(penalty) if transforming() else penalty, settings.intercept)
    if not transforming() and not np.asarray(problem.total_weight) > 0:
        diagnosis.raise_for_entries(data, fitting=True)
        raise diagnosis.no_weight() if all_finite(survey) else diagnosis.overflow(data.dtype)
    return problem, starts


def conclude(
    rows: Rows, live: Rows, problem: Problem, result: solvers.Result, settings: Settings
) -> tuple[LogisticClassifier, LogisticInfo]:
    """`live` are the `rows` that gradients flow to."""
    separable, errors = second_order.is_separable(rows, problem, result), None
    if transforming():
        problem = dataclasses.replace(problem, penalty=settings.penalty(result.point.dtype))
        rows, result = live, second_order.with_implicit_gradient(rows, live, problem, result)
    if settings.standard_errors:
        errors = poison(second_order.standard_errors(rows, problem, result.point), separable)
    info = _info(problem, result, separable, errors)
    if not transforming() and not info.converged:
        warnings.warn(info.message, ConvergenceWarning, stacklevel=3)
    return _model(problem, result.point), info


def _check_size(data: Dataset, standard_errors: bool) -> None:
    size = (1 if data.num_classes == 2 else data.num_classes) * (data.x.width + 1)
    # The solver remembers dozens of vectors of this size.
    limit = MOST_STANDARD_ERRORS if standard_errors else MOST_CELLS // 8
    if size > limit:
        what = "standard errors" if standard_errors else "logistic regression"
        raise ValueError(f"The model would have {size:,} coefficients, but the limit for {what} is {limit:,}.")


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
