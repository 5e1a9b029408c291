"""The columns of a file of predictions."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float, Int

Columns = list[tuple[str, pa.Array | pa.ChunkedArray | np.ndarray]]


def joined(kept: pa.Table | None, columns: Columns) -> pa.Table:
    """The `kept` columns of the input come first."""
    names, arrays = zip(
        *([] if kept is None else zip(kept.column_names, kept.columns, strict=True)), *columns, strict=True
    )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"The predictions have a column {repeated[0]!r} of their own, so --keep cannot add it.")
    return pa.table(list(arrays), list(names))


def named(names: Sequence[str], places: Int[np.ndarray, " n"]) -> pa.Array:
    """A place of −1 is an empty cell."""
    return pa.array(names, pa.string()).take(pa.array(places, mask=places < 0))


def of_classes(
    classes: Sequence[str], predicted: Int[np.ndarray, " n"], log_probabilities: Float[np.ndarray, "n k"]
) -> Columns:
    probabilities = zip(classes, np.exp(log_probabilities.T, order="C"), strict=True)
    return [("prediction", named(classes, predicted)), *((f"p_{label}", column) for label, column in probabilities)]


def of_sets(classes: Sequence[str], members: Bool[np.ndarray, "n k"]) -> Columns:
    sets, places = np.unique(members, axis=0, return_inverse=True)
    texts = ["|".join(classes[i] for i in np.flatnonzero(row).tolist()) for row in sets]
    return [("set", named(texts, places.ravel())), ("set_size", members.sum(1))]


def of_reasons(columns: Sequence[str], effects: Float[np.ndarray, "n columns"], count: int) -> Columns:
    """The `count` largest effects of each row, whether for or against its prediction."""
    found: Columns = []
    for rank, places in enumerate(np.argsort(-abs(effects), 1, kind="stable").T[:count], 1):
        effect = effects[np.arange(len(places)), places]
        found.append((f"why_{rank}", named(columns, np.where(effect == 0, -1, places))))
        found.append((f"effect_{rank}", pa.array(effect, mask=effect == 0)))
    return found
