"""`empty_summary`: where a running total starts."""

import jax
import numpy as np
from jaxtyping import PyTree

from jgen._data.dataset import unlabelled
from jgen._families.contract import Family
from jgen._generative.learning import check_family
from jgen._generative.pipeline import summarize
from jgen._generative.summary import Summary


def empty_summary(family: Family, x: PyTree, *, num_classes: int) -> Summary:
    """The summary of no rows, such as the first carry of a `lax.scan`. Merging it changes nothing.

    Arguments:

    - `family`: the kind of density. One that learns from the rows must come from `jgen.learn`.
    - `x`: some rows like those to come. They give the columns and the precision, and are not counted.
    - `num_classes`: k.

    >>> import jgen
    >>> empty_summary(jgen.Gaussian("tied"), [[1.0, 2.0]], num_classes=3).counts.tolist()
    [0.0, 0.0, 0.0]
    """
    check_family(family)
    labels = np.zeros(unlabelled(family, x).num_rows, np.int32)
    return jax.eval_shape(lambda: summarize(family, x, labels, num_classes=num_classes)).emptied()
