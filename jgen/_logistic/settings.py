"""The options of logistic regression, checked, and the solver that they choose."""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, Bool, PRNGKeyArray

from jgen._data.rows.base import Rows
from jgen._logistic import solvers
from jgen._logistic.steps.problem import Penalty, Problem
from jgen._numerics.checks import is_traced, non_negative, positive


class Settings(NamedTuple):
    l2: Any
    l1: Any
    intercept: bool
    optimizer: optax.GradientTransformation | None
    batch_size: int | None
    key: PRNGKeyArray | None
    max_steps: int | None
    tolerance: Any
    standard_errors: bool

    @staticmethod
    def of(*options: Any) -> "Settings":
        given = Settings(*options)
        if given.optimizer is None and (given.batch_size is not None or given.key is not None):
            raise ValueError("batch_size and key need an optimizer, such as optax.adam(0.01): L-BFGS uses all rows.")
        for name, count in (("batch_size", given.batch_size), ("max_steps", given.max_steps)):
            if count is not None and count < 1:
                raise ValueError(f"{name} must be at least 1, not {count}.")
        l2, l1 = non_negative(given.l2, "l2"), non_negative(given.l1, "l1")
        if l2.ndim or l1.ndim:
            raise ValueError("l2 and l1 must be single numbers. To try several, use jax.vmap.")
        tolerance = None if given.tolerance is None else positive(given.tolerance, "tolerance")
        return given._replace(l2=l2, l1=l1, tolerance=tolerance)

    @property
    def has_l1(self) -> bool:
        return is_traced(self.l1) or bool(self.l1 > 0)

    def penalty(self, dtype: np.dtype) -> Penalty:
        return Penalty(self.l2.astype(dtype), self.l1.astype(dtype) if self.has_l1 else None)

    @property
    def may_be_unpenalised(self) -> bool:
        return all(is_traced(strength) or strength == 0 for strength in (self.l2, self.l1))

    @property
    def step_limit(self) -> int:
        return self.max_steps or (2000 if self.optimizer is None else 100)

    def tolerance_in(self, dtype: np.dtype) -> Any:
        usual = 1e-3 if self.optimizer is not None else 1e-5 if dtype == np.float32 else 1e-9
        return (np.array(usual) if self.tolerance is None else self.tolerance).astype(dtype)

    def search(
        self, rows: Rows, problem: Problem, starts: Array, wide: bool, loop: solvers.Loop
    ) -> tuple[Problem, solvers.Stop, Bool[Array, ""]]:
        """Newton's method takes over a long search, though later where the rows are too `wide` to whiten."""
        tolerance, steps = self.tolerance_in(starts.dtype), self.step_limit
        if self.optimizer is None:
            return solvers.by_lbfgs(rows, problem, starts, tolerance, min(steps, 1800 if wide else 300), loop)
        key = jax.random.key(0) if self.key is None else self.key
        size = min(self.batch_size or rows.num_rows, rows.num_rows)
        return solvers.by_optimizer(rows, problem, starts[0], tolerance, steps, self.optimizer, size, key, loop)
