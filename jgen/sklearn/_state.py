"""What an estimator has learnt, and the fitted attributes that are read from it on demand."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeVar

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jgen._families.contract import Family, Method
from jgen._generative.model import Classifier
from jgen._generative.pipeline import estimate
from jgen._generative.summary import Summary
from jgen._numerics.errors import NoEstimateError
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.wide import Wide
from jgen._prediction.model import Model
from jgen._registry import on_device, register

Value = TypeVar("Value")


@register("jgen.sklearn.Recipe")
class Recipe(NamedTuple):
    """How a summary becomes a model. The first of `methods` that has an estimate is used."""

    family: Family
    methods: tuple[Method, ...]
    class_prior: Float[np.ndarray, " k"] | None

    def follow(self, attempt: Callable[..., Classifier], *data: object, **options: object) -> Classifier:
        for method in self.methods[:-1]:
            try:
                return attempt(self.family, *data, method=method, class_prior=self.class_prior, **options)
            except NoEstimateError:
                continue
        return attempt(self.family, *data, method=self.methods[-1], class_prior=self.class_prior, **options)


@register("jgen.sklearn.State")
class State:
    """A model, or a summary that waits to become one: a stream of small batches pays for one estimate.

    Where there is a `calibrated` model, that predicts, and `model` is the first expert inside it.
    """

    calibrated: Any = None

    def __init__(
        self, model: Model | None = None, summary: Summary | None = None, recipe: Recipe | None = None
    ) -> None:
        self.summary: Any = summary
        self.recipe: Any = recipe
        self.attributes: dict[str, Any] = {}
        if model is not None:
            self.model = model

    def with_calibrated(self, calibrated: Any) -> Self:
        self.calibrated, self.model = calibrated, calibrated.experts[0]
        self.summary = self.model.summary
        return self

    @cached_property
    def model(self) -> Any:
        return self.recipe.follow(estimate, self.summary)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"attributes": {}}


# Estimators pickled by 0.2.0 name this function.
_unpickle = on_device


class fitted(Generic[Value]):
    """An attribute that is computed when first read. It is read-only, as predictions would ignore a change."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute, self.name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, estimator: Any, owner: type | None = None) -> Value:
        if estimator is None:
            return self  # type: ignore[return-value]
        state = estimator._fitted_state()
        if self.name not in state.attributes:
            with precision_of((state.summary or state.model).dtype), estimator._naming_errors():
                state.attributes[self.name] = _frozen(self.compute(estimator))
        return state.attributes[self.name]

    def __set__(self, estimator: Any, value: object) -> None:
        raise AttributeError(f"{self.name} is read from the fitted model, and cannot be set.")


def _frozen(value: object) -> object:
    if isinstance(value, list):
        return [_frozen(item) for item in value]
    if isinstance(value, np.ndarray | jax.Array):
        value = np.asarray(value)
        value.flags.writeable = False
    return value


def exact(total: Wide) -> Float[np.ndarray, "..."]:
    """A running total in float64, which holds both of its halves."""
    return np.add(np.asarray(total.high), np.asarray(total.low), dtype=np.float64)


def log(probabilities: ArrayLike) -> Float[np.ndarray, "..."]:
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(probabilities))
