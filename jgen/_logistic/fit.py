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

from jgen._data import diagnosis
from jgen._data.block import Block
from jgen._data.dataset import Dataset, labelled
from jgen._data.rows.base import Kernel, Rows, kernel
from jgen._data.rows.sources import Dense
from jgen._logistic import finishing, second_order, solvers
from jgen._logistic.model import LogisticClassifier
from jgen._logistic.settings import Settings
from jgen._logistic.steps import objective
from jgen._logistic.steps.objective import Result
from jgen._logistic.steps.problem import Problem, Survey, prepare, survey_block
from jgen._logistic.steps.rule import Features
from jgen._logistic.steps.scaled import Scaled, count_joint
from jgen._logistic.steps.standard_errors import StandardErrors
from jgen._numerics.checks import poison, transforming
from jgen._numerics.errors import ConvergenceWarning, DataError
from jgen._numerics.statistics import MOST_CELLS, as_totals
from jgen._numerics.wide import Wide

# Beyond this width, factorising the covariance costs more than the steps it saves.
_MOST_WHITENED_COLUMNS = 1024
MOST_STANDARD_ERRORS = 4096

_prepare = jax.jit(prepare, static_argnums=2)


class LogisticInfo(eqx.Module):
    """How a fit went. `objective` includes the penalty. `imprecise` means that rounding kept it from the optimum."""

    converged: Bool[Array, ""]
    separable: Bool[Array, ""]
    steps: Int[Array, ""]
    objective: Float[Array, ""]
    log_likelihood: Float[Array, ""]
    error: Float[Array, ""]
    standard_errors: StandardErrors | None
    imprecise: Bool[Array, ""]

    @property
    def message(self) -> str:
        if self.separable:
            return (
                "The classes are separable, wholly or in part, so no unpenalised fit exists: the weights grow "
                "without bound. Set l2 above 0."
            )
        if self.converged:
            return f"Converged in {self.steps} steps."
        if self.imprecise:
            remedy = "Use float64, or remove" if self.objective.dtype == np.float32 else "Remove"
            return (
                f"Not converged: the optimum needs more digits than {self.objective.dtype} has. {remedy} the cause: "
                "rows of huge values, or columns that differ little from each other or from their mean."
            )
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
    `batch_size` rows; it works in the same preconditioned coordinates. Either stops once the gradient,
    relative to the objective, is below `tolerance`: 1e-5 in float32 and 1e-9 in float64, or 1e-3 with an
    optimizer. Where that proves short of the optimum, Newton's method finishes the fit. `max_steps` is
    2,000, or 100 epochs with an optimizer.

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
    return solve(rows, live, problem, starts, settings, data, solvers.to_the_end)


def survey_kernel(data: Dataset, settings: Settings) -> Kernel:
    """What the first pass computes for rows like `data`. A model that is too large is refused."""
    _check_size(data, settings.standard_errors)
    correlated = isinstance(data.x, Dense) and not settings.has_l1 and data.x.row_cells <= _MOST_WHITENED_COLUMNS
    return kernel(survey_block, static=(correlated, data.num_classes))


def pose(survey: Survey, settings: Settings, data: Dataset) -> tuple[Problem, Array]:
    """The problem and its starting points."""
    penalty = settings.penalty(data.dtype)
    problem, starts = _prepare(survey, lax.stop_gradient(penalty) if transforming() else penalty, settings.intercept)
    if not transforming() and not 0 < np.asarray(problem.total_weight) < np.inf:
        diagnosis.raise_for_entries(data, fitting=True)
        raise diagnosis.no_weight() if np.asarray(problem.total_weight) == 0 else diagnosis.overflow(data.dtype)
    return problem, starts


def solve(
    rows: Rows, live: Rows, problem: Problem, starts: Array, settings: Settings, data: Dataset, loop: solvers.Loop
) -> tuple[LogisticClassifier, LogisticInfo]:
    """`live` are the `rows` that gradients flow to."""
    joint = count_joint(problem, sparse=not isinstance(data.x, Dense))
    problem, stop, sure = settings.search(rows, problem, starts, joint < data.x.width, loop)
    result, doubtful = _result(problem, stop, sure, settings)
    if settings.may_be_unpenalised and (transforming() or not (stop.converged or doubtful)):
        result = _with_separation(problem, result, rows.reduce(kernel(_count_misplaced, problem, result.point)))

    final: Problem | Scaled = problem
    errors = None
    if transforming() or doubtful or settings.standard_errors:
        final, result, unidentified = finishing.rescale(rows, problem, result, settings.intercept, joint)
        if transforming() or doubtful:
            tolerance, limit = settings.tolerance_in(data.dtype), settings.step_limit
            maybe = unidentified if settings.may_be_unpenalised else None
            final, result = finishing.finish(rows, final, result, doubtful, maybe, tolerance, limit)
        if transforming():
            final = final.with_penalty(settings.penalty(data.dtype))
            result = second_order.with_implicit_gradient(rows, live, final, result)
        if settings.standard_errors:
            errors = second_order.errors_of(rows, live if transforming() else rows, final, result.point)
    model, info = _report(final, problem, result, errors)
    if not transforming() and not info.converged:
        if not np.isfinite(info.objective):
            raise DataError(
                f"The fit overflowed {data.dtype}. Rescale the largest columns, or use float64; "
                "with an optimizer, try a lower learning rate."
            )
        warnings.warn(info.message, ConvergenceWarning, stacklevel=3)
    return model, info


def _result(problem: Problem, stop: solvers.Stop, sure: Array, settings: Settings) -> tuple[Result, Any]:
    """Also whether Newton's method is to check or finish the search. An optimizer is only checked."""
    values = stop.converged, stop.steps, sure, problem.total_weight
    converged, steps, sure, total_weight = values if transforming() else jax.device_get(values)
    unfinished = (settings.optimizer is None) & (steps < settings.step_limit)
    result = Result(stop.point, stop.loss, stop.value, stop.error, stop.steps, stop.converged, np.False_, np.False_)  # type: ignore[arg-type]
    return result, ~sure & (converged | unfinished) & (total_weight > 0)


def _count_misplaced(problem: Problem, point: Array, block: Block) -> Wide:
    return as_totals(objective.count_misplaced(objective.open_rows(problem, point, block)))


@jax.jit
def _with_separation(problem: Problem, result: Result, misplaced: Wide) -> Result:
    return result._replace(separable=problem.may_separate() & (misplaced.value == 0))


def _check_size(data: Dataset, standard_errors: bool) -> None:
    size = (1 if data.num_classes == 2 else data.num_classes) * (data.x.width + 1)
    # The solver remembers dozens of vectors of this size.
    limit = MOST_STANDARD_ERRORS if standard_errors else MOST_CELLS // 8
    if size > limit:
        what = "standard errors" if standard_errors else "logistic regression"
        raise ValueError(f"The model would have {size:,} coefficients, but the limit for {what} is {limit:,}.")


@jax.jit
def _report(
    final: Problem | Scaled, problem: Problem, result: Result, errors: StandardErrors | None
) -> tuple[LogisticClassifier, LogisticInfo]:
    """`result` is in the parameters of `final`."""
    total = problem.total_weight
    sound = (total > 0) & jnp.isfinite(jnp.stack([total, *jax.tree.leaves(problem.penalty)])).all()
    info = LogisticInfo(
        converged=result.converged & ~result.separable & sound,
        separable=result.separable & sound,
        steps=result.steps,
        objective=result.value * total,
        log_likelihood=-result.loss * total,
        error=result.error,
        standard_errors=poison(errors, result.separable | ~sound),
        imprecise=result.imprecise & sound,
    )
    return LogisticClassifier(poison(final.rule(result.point), ~sound)), info
