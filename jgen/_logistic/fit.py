"""`fit_logistic`: the weights W and the bias b that minimise

    Σ weight × loss + l2/2 ‖W‖² + l1 ‖W‖₁,    where loss = −log softmax(W x + b)[y].

One pass surveys the rows, to choose coordinates and a start. L-BFGS or an optax optimizer then searches. Unless a
bound proves that it has reached the optimum, Newton's method checks the fit and finishes it.
"""

from __future__ import annotations

import warnings
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jgen._data import diagnosis
from jgen._data.block import Block
from jgen._data.dataset import Dataset, labelled
from jgen._data.padding import cells_of, may_pad, with_shape
from jgen._data.rows.base import Kernel, Rows, kernel
from jgen._data.rows.in_place import InPlaceRows
from jgen._data.rows.sources import Dense
from jgen._data.rows.workers import one_blas_thread
from jgen._logistic import curvature, finishing, solvers
from jgen._logistic.model import LogisticClassifier
from jgen._logistic.options import LogisticOptions
from jgen._logistic.solvers import SearchPoint, SolverLoop
from jgen._logistic.steps import objective
from jgen._logistic.steps import problem as posing
from jgen._logistic.steps.objective import SolverResult
from jgen._logistic.steps.problem import DataSurvey, Flag, Problem, survey_block
from jgen._logistic.steps.rule import Features, LinearRule
from jgen._logistic.steps.scaled import Scaled, count_joint
from jgen._logistic.steps.standard_errors import StandardErrors
from jgen._numerics.checks import poison, transforming
from jgen._numerics.errors import ConvergenceWarning, DataError
from jgen._numerics.statistics import MOST_CELLS, as_totals
from jgen._numerics.wide import Wide
from jgen._prediction.padding import cut_back
from jgen._programs import meanwhile, prepare, program

if TYPE_CHECKING:
    import scipy.sparse

# Beyond this width, factorising the covariance costs more than the steps it saves.
_MOST_WHITENED_COLUMNS = 1024
_MOST_STANDARD_ERRORS = 4096

_prepare = program(posing.prepare, static_argnums=2)


class LogisticInfo(eqx.Module):
    """How a logistic fit went. `fit_logistic` returns it beside the model.

    Attributes:

    - `converged`: whether the fit is at the optimum, to within the tolerance or as near as rounding allows.
    - `separable`: whether there is no penalty and some classes can be separated, so that no optimum exists.
    - `steps`: the steps of L-BFGS or the epochs of an optimizer, plus the steps of Newton's method.
    - `objective`: the final objective, penalty included.
    - `log_likelihood`: Σ weight × log p(y | x).
    - `error`: the final gradient, relative to the objective.
    - `standard_errors`: None unless asked for. Its `weights` and `bias` are shaped like the model's.
    - `imprecise`: whether rounding kept the fit from the optimum.

    >>> _, info = fit_logistic([[0], [0], [0], [1], [1], [1]], [0, 0, 1, 0, 1, 1], l2=0)
    >>> round(float(info.log_likelihood), 2), info.message.startswith("Converged")
    (-3.82, True)
    """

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
        """The outcome in words, with the remedy if the fit did not converge."""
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
    x: ArrayLike | scipy.sparse.sparray | scipy.sparse.spmatrix,
    y: ArrayLike,
    *,
    l2: ArrayLike = 1.0,
    l1: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    num_classes: int | None = None,
    intercept: bool = True,
    optimizer: optax.GradientTransformation | None = None,
    batch_size: int | None = None,
    key: PRNGKeyArray | None = None,
    max_steps: int | None = None,
    tolerance: ArrayLike | None = None,
    standard_errors: bool = False,
) -> tuple[LogisticClassifier, LogisticInfo]:
    """Fit a logistic regression, and return the model and a `LogisticInfo`.

    It minimises Σ weight × loss + `l2`/2 ‖W‖² + `l1` ‖W‖₁. The intercept is not penalised. The default solver is
    preconditioned L-BFGS, which needs no scaling of the columns. Where a search stops short of the optimum,
    Newton's method finishes the fit. One that does not converge issues a `ConvergenceWarning`.

    Arguments:

    - `x`: the rows, [n, d], dense or SciPy sparse. Every cell must be finite.
    - `y`: the labels: integers in [0, k), or soft labels [n, k].
    - `l2`: the strength of the L2 penalty, which is scikit-learn's 1/C. 0 turns it off.
    - `l1`: the strength of the L1 penalty, which sets some weights to exactly zero.
    - `weights`: how many times each row counts, [n]. The default is once.
    - `num_classes`: k. It is read from `y` where that is concrete, and required under a transformation.
    - `intercept`: whether to fit a bias.
    - `optimizer`: an optax optimizer to use instead of L-BFGS. It works in the same preconditioned coordinates.
    - `batch_size`: the rows in each of the optimizer's batches. The default is all of them.
    - `key`: the random key that shuffles those batches. The default is `jax.random.key(0)`.
    - `max_steps`: the most steps to take. The default is 2,000, or 100 epochs with an optimizer.
    - `tolerance`: the search stops once the gradient, relative to the objective, is below this. The default is
      1e-5 in float32 and 1e-9 in float64, or 1e-3 with an optimizer.
    - `standard_errors`: whether to compute `info.standard_errors`, for at most 4,096 coefficients.

    >>> model, info = fit_logistic([[0], [0], [0], [1], [1], [1]], [0, 0, 1, 0, 1, 1], l2=0)
    >>> bool(info.converged), round(float(model.predict_proba([[1]])[0, 1]), 3)
    (True, 0.667)
    """
    options = LogisticOptions.of(l2, l1, intercept, optimizer, batch_size, key, max_steps, tolerance, standard_errors)
    data = labelled(Features(), x, y, weights, num_classes)
    shape = larger = LinearRule.shape(data.num_classes, data.widths)
    # Without a penalty, a column of zeros would look like one that the fit must worry about.
    if may_pad(data) and not (options.may_be_unpenalised or options.standard_errors):
        larger = shape.rounded_up(cells_of(data, data.num_classes), data.num_classes * data.x.width)
    data = data if larger == shape else with_shape(data, larger)
    survey_of = survey_kernel(data, options)
    live = data.rows(data.num_classes * data.x.width, 2 * data.num_classes)
    rows = live.reusable()
    with meanwhile(partial(_prepare_fit, rows, options, data)):
        survey = rows.reduce(survey_of)
    with one_blas_thread() if isinstance(rows, InPlaceRows) else nullcontext():
        problem, starts = pose(survey, options, data)
        model, info = solve(rows, live, problem, starts, options, data, solvers.to_the_end)
    return model if larger == shape else LogisticClassifier(cut_back(model.rule, shape)), info


def _prepare_fit(rows: Rows, options: LogisticOptions, data: Dataset, survey: DataSurvey) -> None:
    """Start to compile what an ordinary fit runs after its survey."""
    if options.optimizer is None and not data.on_devices():
        problem, starts = prepare(_prepare, survey, options.penalty(data.dtype), options.intercept)
        stop = solvers.prepare_lbfgs(rows, problem, starts, options)
        prepare(_report, problem, problem, _result(problem, stop, stop.converged, options)[0], None)


def survey_kernel(data: Dataset, options: LogisticOptions) -> Kernel:
    """What the first pass computes for rows like `data`. A model that is too large is refused."""
    size = (1 if data.num_classes == 2 else data.num_classes) * (data.x.width + 1)
    # The solver remembers dozens of vectors of this size.
    limit = _MOST_STANDARD_ERRORS if options.standard_errors else MOST_CELLS // 8
    if size > limit:
        what = "standard errors" if options.standard_errors else "logistic regression"
        raise ValueError(f"The model would have {size:,} coefficients, but the limit for {what} is {limit:,}.")
    correlated = isinstance(data.x, Dense) and not options.has_l1 and data.x.row_cells <= _MOST_WHITENED_COLUMNS
    return kernel(survey_block, static=(correlated, data.num_classes))


def pose(survey: DataSurvey, options: LogisticOptions, data: Dataset) -> tuple[Problem, Array]:
    """The problem and its starting points."""
    penalty = options.penalty(data.dtype)
    problem, starts = _prepare(survey, lax.stop_gradient(penalty) if transforming() else penalty, options.intercept)
    if not transforming() and not 0 < np.asarray(problem.total_weight) < np.inf:
        diagnosis.raise_for_entries(data, fitting=True)
        raise diagnosis.no_weight() if np.asarray(problem.total_weight) == 0 else diagnosis.overflow(data.dtype)
    return problem, starts


def solve(
    rows: Rows, live: Rows, problem: Problem, starts: Array, options: LogisticOptions, data: Dataset, loop: SolverLoop
) -> tuple[LogisticClassifier, LogisticInfo]:
    """`live` are the `rows` that gradients flow to."""
    joint = count_joint(problem, sparse=not isinstance(data.x, Dense))
    if options.optimizer is None:
        problem, stop, sure = solvers.by_lbfgs(rows, problem, starts, options, loop, wide=joint < data.x.width)
    else:
        problem, stop, sure = solvers.by_optimizer(rows, problem, starts[0], options, loop)
    result, doubtful = _result(problem, stop, sure, options)
    if options.may_be_unpenalised and (transforming() or not (stop.converged or doubtful)):
        result = _with_separation(problem, result, rows.reduce(kernel(_count_misplaced, problem, result.point)))

    final: Problem | Scaled = problem
    errors = None
    if transforming() or doubtful or options.standard_errors:
        final, result, unidentified = finishing.rescale(rows, problem, result, options.intercept, joint)
        if transforming() or doubtful:
            final, result = finishing.finish(rows, final, result, doubtful, unidentified, options)
        if transforming():
            final = final.with_penalty(options.penalty(data.dtype))
            result = curvature.with_implicit_gradient(rows, live, final, result)
        if options.standard_errors:
            errors = curvature.errors_of(rows, live if transforming() else rows, final, result.point)
    model, info = _report(final, problem, result, errors)
    if not transforming() and not info.converged:
        if not np.isfinite(info.objective):
            raise DataError(
                f"The fit overflowed {data.dtype}. Rescale the largest columns, or use float64; "
                "with an optimizer, try a lower learning rate."
            )
        warnings.warn(info.message, ConvergenceWarning, stacklevel=3)
    return model, info


def _result(problem: Problem, stop: SearchPoint, sure: Flag, options: LogisticOptions) -> tuple[SolverResult, Flag]:
    """Also whether Newton's method is to check or finish the search. An optimizer is only checked."""
    values = stop.converged, stop.steps, sure, problem.total_weight
    converged, steps, sure, total_weight = values if transforming() else jax.device_get(values)
    unfinished = (options.optimizer is None) & (steps < options.step_limit)
    result = SolverResult(stop.point, stop.loss, stop.value, stop.error, stop.steps, stop.converged)
    return result, ~sure & (converged | unfinished) & (total_weight > 0)


def _count_misplaced(problem: Problem, point: Array, block: Block) -> Wide:
    return as_totals(objective.count_misplaced(objective.open_rows(problem, point, block)))


@program
def _with_separation(problem: Problem, result: SolverResult, misplaced: Wide) -> SolverResult:
    return result._replace(separable=problem.may_separate() & (misplaced.value == 0))


@program
def _report(
    final: Problem | Scaled, problem: Problem, result: SolverResult, errors: StandardErrors | None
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
