"""Statistics as jgen 0.2.0 held them in pickles and checkpoints, and as they are now."""

import jax
from jaxtyping import PyTree

from jgen._families.gaussian.statistics import ScaledMoments
from jgen._numerics.moments import Moments
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.statistics import Setting, Statistic
from jgen._numerics.wide import Wide


def upgraded(statistics: PyTree) -> PyTree:
    """A Gaussian's moments gain their scale, and a Bernoulli's counts a threshold that is not known."""

    def upgrade(node: PyTree) -> PyTree:
        if isinstance(node, Moments):
            with precision_of(node.mean.dtype):
                return ScaledMoments.unscaled(node)
        if _is_bernoulli(node) and "threshold" not in node:
            with precision_of(node["ones"].dtype):
                return node | {"threshold": Setting.unknown(node["ones"].high[0])}
        return node

    return jax.tree.map(upgrade, statistics, is_leaf=_is_part)


def downgraded(statistics: PyTree) -> PyTree:
    """The form that `upgraded` takes."""

    def downgrade(node: PyTree) -> PyTree:
        if isinstance(node, ScaledMoments):
            return node.moments
        return {name: node[name] for name in ("ones", "zeros")} if _is_bernoulli(node) else node

    return jax.tree.map(downgrade, statistics, is_leaf=_is_part)


def _is_bernoulli(node: PyTree) -> bool:
    return (
        isinstance(node, dict) and node.keys() - {"threshold"} == {"ones", "zeros"} and isinstance(node["ones"], Wide)
    )


def _is_part(node: PyTree) -> bool:
    return isinstance(node, Statistic) or _is_bernoulli(node)
