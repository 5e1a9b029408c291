"""The options of logistic regression, checked, and their defaults."""

from typing import Any, NamedTuple

import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from jgen._logistic.steps.problem import Penalty, Scalar
from jgen._numerics.checks import is_traced, non_negative, positive


class LogisticOptions(NamedTuple):
    l2: Scalar
    l1: Scalar
    intercept: bool
    optimizer: optax.GradientTransformation | None
    batch_size: int | None
    key: PRNGKeyArray | None
    max_steps: int | None
    tolerance: Scalar | None
    standard_errors: bool

    @staticmethod
    def of(*options: Any) -> "LogisticOptions":
        given = LogisticOptions(*options)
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

    def tolerance_in(self, dtype: np.dtype) -> Scalar | np.ndarray:
        usual = 1e-3 if self.optimizer is not None else 1e-5 if dtype == np.float32 else 1e-9
        return (np.array(usual) if self.tolerance is None else self.tolerance).astype(dtype)
