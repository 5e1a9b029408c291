"""Errors that know their place, so that a caller with names for columns and classes can reword them."""

import re
from typing import Any, Self


class DataError(ValueError):
    """A value that cannot be used.

    Arguments:

    - `template`: the message, with `{x}` and the keys of `place` in braces.
    - `place`: any of `row`, `column`, `label` (a class), `value`, and `part` (keys into a `Product`).

    >>> str(DataError("Row {row} of {x} is bad.", {"row": 3, "part": ("words",)}))
    "Row 3 of x['words'] is bad."
    """

    def __init__(self, template: str, place: dict[str, Any] | None = None) -> None:
        super().__init__(template, place)
        self.template, self.place = template, place or {}

    def __str__(self) -> str:
        return re.sub(r"\{(\w+)\}", lambda field: self._fill(field[1], field[0]), self.template)

    def reworded(self, **place: Any) -> Self:
        """The same error with parts of its place replaced."""
        return type(self)(self.template, self.place | place)

    def _fill(self, name: str, default: str) -> str:
        if name == "x":
            return "x" + "".join(f"[{key!r}]" for key in self.place.get("part", ()))
        return str(self.place.get(name, default))


class NoEstimateError(DataError):
    """The data are valid, but the estimate that was asked for does not exist.

    Arguments:

    - `template`, `place`: as for `DataError`. `place["label"]` is the class that has no estimate.

    >>> str(NoEstimateError("Class {label} has no rows.", {"label": 2}))
    'Class 2 has no rows.'
    """


class ConvergenceWarning(UserWarning):
    """A fit stopped short of an optimum, or has none.

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", ConvergenceWarning)  # Fits in this block raise it.
    """
