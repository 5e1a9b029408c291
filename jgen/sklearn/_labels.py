"""Labels of any type as sorted classes and integer codes, without sorting the rows."""

from typing import Any

import numpy as np
from jaxtyping import Int, Shaped
from sklearn.utils.validation import column_or_1d

from jgen._numerics.errors import DataError
from jgen._tables.cells import is_absent

Classes = Shaped[np.ndarray, " k"]
Codes = Int[np.ndarray, " n"]

_LARGEST_TABLE = 2**16
_SAMPLE_ROWS = 4096


def encode(y: Any) -> tuple[Classes, Codes]:
    """The sorted classes, and each label's place among them."""
    if hasattr(y, "factorize") and y.dtype.kind == "O":
        # pandas hashes its own strings and categories without making a Python object of each.
        codes, distinct = y.factorize(use_na_sentinel=False)
        return _sorted(np.asarray(distinct), codes)
    labels = y if type(y) is np.ndarray and y.ndim == 1 else np.asarray(y)
    if labels.ndim != 1:
        labels = column_or_1d(labels, warn=True)
    if len(labels) == 0:
        raise DataError("y has no labels.")
    if labels.dtype.kind in "biu":
        return _of_integers(labels)
    if labels.dtype.kind in "OT":
        return _by_hashing(labels.tolist())
    if labels.dtype.kind == "c":
        raise DataError("Unknown label type: complex numbers.")
    classes, codes = _by_search(labels)
    _check_classes(classes, codes)
    return classes, codes


def recode(classes: Classes, codes: Codes, declared: Classes) -> Codes:
    """Turn codes into `classes` into codes into the `declared` ones."""
    places = {label: place for place, label in enumerate(declared.tolist())}
    table = np.array([places.get(label, -1) for label in classes.tolist()], np.int32)
    if table.min() < 0:
        row = int((table[codes] < 0).argmax())
        raise DataError(
            "y holds {value} in row {row}, which is not among the classes of the first call to partial_fit.",
            {"row": row, "value": repr(classes.tolist()[codes[row]])},
        )
    return table[codes]


def _of_integers(labels: np.ndarray) -> tuple[Classes, Codes]:
    numbers = labels.view(np.uint8) if labels.dtype == bool else labels
    low, high = int(numbers.min()), int(numbers.max())
    if high - low >= min(_LARGEST_TABLE, 64 * len(labels)) or high >= 2**63:
        return _by_search(labels)
    offsets = np.subtract(numbers, low, dtype=np.int64, casting="unsafe") if low else numbers
    # A sample that fills the whole range spares a pass over the rows.
    present = _present(offsets[:: max(1, len(labels) // _SAMPLE_ROWS)], high - low + 1)
    if present.all():
        return np.arange(low, high + 1, dtype=np.int64).astype(labels.dtype), offsets
    present = _present(offsets, len(present))
    return (present.nonzero()[0] + low).astype(labels.dtype), (present.cumsum(dtype=np.int32) - 1).take(offsets)


def _present(offsets: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(offsets.astype(np.intp, copy=False), minlength=size) > 0


def _by_search(labels: np.ndarray) -> tuple[Classes, Codes]:
    classes = np.unique(labels[:: max(1, len(labels) // _SAMPLE_ROWS)])
    codes = classes.searchsorted(labels)
    missed = classes.take(codes, mode="clip") != labels
    if missed.any():
        classes = np.union1d(classes, labels[missed])
        codes = classes.searchsorted(labels)
    return classes, codes


def _by_hashing(labels: list[object]) -> tuple[Classes, Codes]:
    try:
        places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
    except TypeError as error:
        raise DataError(f"Unknown label type: {error}. Each row needs one label.") from None
    codes = np.fromiter(map(places.__getitem__, labels), np.int32, len(labels))
    return _sorted(np.fromiter(places, object, len(places)), codes)


def _sorted(distinct: Classes, codes: Codes) -> tuple[Classes, Codes]:
    _check_classes(distinct, codes)
    try:
        order = distinct.argsort()
    except TypeError:
        types = " and ".join(sorted({type(label).__name__ for label in distinct}))
        raise DataError(f"Unknown label type: y mixes {types}, which have no order. Use one type.") from None
    return distinct[order], order.argsort().astype(np.int32).take(codes)


def _check_classes(classes: Classes, codes: Codes) -> None:
    for place, label in enumerate(classes.tolist()):
        if is_absent(label):
            requirement = "every row needs a label. Drop the rows that have none."
        elif isinstance(label, float | np.floating) and not label.is_integer():
            requirement = "labels must be classes. Unknown label type: continuous."
        else:
            continue
        found = {"row": int((codes == place).argmax()), "value": label}
        raise DataError(f"y holds {{value}} in row {{row}}, but {requirement}", found)
