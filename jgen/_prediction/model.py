"""What every fitted classifier offers."""

import abc
from collections.abc import Callable
from typing import Any, TypeVar, cast

import equinox as eqx
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int, PyTree
from numpy.typing import ArrayLike

from jgen._families.contract import Reader, Widths
from jgen._numerics.checks import finite
from jgen._prediction import outputs
from jgen._prediction.evaluation import evaluate, on_device
from jgen._registry import plain_attribute

Function = TypeVar("Function", bound=Callable[..., Any])


class _Method:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __get__(self, instance: Any, owner: Any = None) -> Callable[..., Any]:
        if instance is None:
            return self.function
        bound = Partial(self.function, instance)
        bound.__doc__ = self.function.__doc__
        return bound


def transformable(function: Function) -> Function:
    """Bind a module's method as a `Partial`. Equinox's own binding hashes the arrays, so `jax.jit` refuses it."""
    return cast(Function, _Method(function))


class Model(eqx.Module):
    """What every fitted classifier offers. Results are JAX arrays in the model's precision.

    Dense rows may have any leading axes, or none for a single row. Results then have those axes in place of n.
    """

    rule: eqx.AbstractVar[outputs.Rule]

    __getattribute__ = plain_attribute

    @transformable
    def predict(self, x: "PyTree") -> Int[Array, " n"]:
        """The likeliest class of each row. Under a transformation, an invalid row gets −1.

        Arguments:

        - `x`: the rows, in the form that the fit took.
        """
        return on_device(evaluate(self, outputs.labels, x))

    @transformable
    def predict_proba(self, x: "PyTree") -> Float[Array, "n k"]:
        """The probability of each class, [n, k].

        Arguments:

        - `x`: the rows, in the form that the fit took.
        """
        return on_device(evaluate(self, outputs.probabilities, x))

    @transformable
    def predict_log_proba(self, x: "PyTree") -> Float[Array, "n k"]:
        """Log-probabilities [n, k], exact where the probabilities themselves underflow.

        Arguments:

        - `x`: the rows, in the form that the fit took.
        """
        return on_device(evaluate(self, outputs.log_probabilities, x))

    @transformable
    def logits(self, x: "PyTree") -> Float[Array, "n k"]:
        """Log-probabilities up to a constant in each row.

        Arguments:

        - `x`: the rows, in the form that the fit took.
        """
        return on_device(evaluate(self, outputs.logits, x))

    @transformable
    def decide(self, x: "PyTree", costs: "ArrayLike") -> Int[Array, " n"]:
        """The action of least expected cost for each row.

        Arguments:

        - `x`: the rows, in the form that the fit took.
        - `costs`: `costs[c, a]` is the cost of action a where the class is c.
        """
        costs = finite(costs, "costs")
        if costs.ndim != 2 or len(costs) != self.num_classes or not costs.size:
            raise ValueError(f"costs must be {self.num_classes} classes by actions, but its shape is {costs.shape}.")
        return on_device(evaluate(self, outputs.decisions, x, (self.rule, costs)))

    @property
    @abc.abstractmethod
    def num_classes(self) -> int: ...

    @property
    @abc.abstractmethod
    def dtype(self) -> jnp.dtype: ...

    @property
    @abc.abstractmethod
    def widths(self) -> Widths: ...

    @property
    @abc.abstractmethod
    def reader(self) -> Reader: ...
