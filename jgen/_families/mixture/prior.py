"""The default prior of Gaussian components.

That of a class gives way where the rows are much narrower than its target. EM would exploit this, and shrink a
component onto the rows that agree in some column. So a component's prior has a fixed strength.
"""

import jax
import numpy as np
from jaxtyping import DTypeLike, PyTree

from jgen._families.contract import Family, changed
from jgen._families.gaussian import Gaussian

# In rows. A tied covariance belongs to all components, and cannot collapse.
_STRENGTHS = {"full": 16, "diag": 4, "spherical": 4}


def for_components(family: Family, dtype: DTypeLike) -> Family:
    """`family`, with a strength for each Gaussian in it whose prior and regularisation were left open."""

    def firm(node: PyTree) -> PyTree:
        if not isinstance(node, Gaussian) or node.covariance not in _STRENGTHS:
            return node
        given = node.strength, node.tried_strength, node.prior, node.shrinkage, node.ridge
        strength = np.array(_STRENGTHS[node.covariance], dtype)
        return changed(node, strength=strength) if all(setting is None for setting in given) else node

    return jax.tree.map(firm, family, is_leaf=lambda node: isinstance(node, Gaussian))
