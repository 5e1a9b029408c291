"""Numbers in quantile bins: p(x | c) ∝ P(the bins of x | c)."""

from jgen._families.binned.bins import Bins
from jgen._families.categorical import Categorical
from jgen._families.contract import Family
from jgen._families.mapped import Mapped
from jgen._registry import register


@register("jgen.Binned")
class Binned(Mapped):
    """Naive Bayes on the quantile bins of each column, which assumes no shape. NaN is a missing cell.

    Likelihoods are the probabilities of the bins. `model.family.map.edges` part them.

    Arguments:

    - `bins`: the most bins in a column.
    - `family`: the family of the bins' codes. The default is `Categorical()`; `TreeAugmented()` links the columns.

    >>> import jgen
    >>> x, y = [[1], [2], [3], [5], [6], [7], [10], [20], [90]], [0, 0, 0, 1, 1, 1, 0, 0, 0]
    >>> jgen.fit(Binned(3), x, y).predict([[0], [6], [1000]]).tolist()
    [0, 1, 0]
    """

    def __init__(self, bins: int = 16, family: Family | None = None) -> None:
        if not isinstance(family, Family | None):
            raise TypeError("Binned takes a number of bins and a family, as in Binned(6, TreeAugmented()).")
        super().__init__(Bins(bins), Categorical() if family is None else family)
