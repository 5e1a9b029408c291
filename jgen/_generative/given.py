"""A classifier from a density that was not fitted here."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from jgen._families.contract import Density, Family, Input, Keys, by_part
from jgen._generative.bayes import BayesRule
from jgen._generative.learning import check_family
from jgen._generative.model import Classifier
from jgen._generative.pipeline import checked_options
from jgen._numerics.checks import cast_floats, poison
from jgen._numerics.platform.float64 import precision_of
from jgen._numerics.special import log
from jgen._programs import program


def from_density(
    family: Family, density: Density, *, class_prior: ArrayLike | None = None, columns: int | Mapping | None = None
) -> Classifier:
    """The classifier that applies Bayes' rule to a given density. It has no summary, so it cannot take more rows.

    Arguments:

    - `family`: the kind of density, which says what rows are valid.
    - `density`: p(x | class): one of your own, another model's, or from `Gaussian.density_of`.
    - `class_prior`: the class probabilities [k]. The default is equal ones.
    - `columns`: how many the rows have, or for a `Product` a dict of those. A Gaussian and sequences need none.

    >>> import jgen
    >>> family = jgen.Gaussian("tied")
    >>> model = from_density(family, family.density_of([[0], [4]], [[1]]), class_prior=[0.25, 0.75])
    >>> model.predict_proba([[2]]).round(2).tolist()
    [[0.25, 0.75]]
    """
    check_family(family)
    if not isinstance(density, Density):
        raise TypeError(f"density must be a jgen.Density, such as model.density, not a {type(density).__name__}.")
    if columns is None and hasattr(type(density), "width"):
        columns = density.width  # type: ignore[attr-defined]
    widths = tuple((keys, _width(keys, kind, columns)) for keys, kind in by_part(family, family.inputs()))
    floats = [leaf.dtype for leaf in jax.tree.leaves(density) if isinstance(leaf, jax.Array) and leaf.dtype.kind == "f"]
    dtype = floats[0] if floats else jnp.result_type(float)
    with precision_of(dtype):
        rows = [jax.ShapeDtypeStruct((1, width or 1), dtype) for _, width in widths]
        row = jax.tree.unflatten(jax.tree.structure(family.inputs()), rows)
        try:
            num_classes = jax.eval_shape(_scores, density, row).shape[1]
        except (TypeError, ValueError) as error:
            raise ValueError(f"The density cannot score rows of {columns} columns: {error}") from None
        equal = np.full(num_classes, 1 / num_classes)
        prior = checked_options("mean", equal if class_prior is None else class_prior, num_classes)
        if not isinstance(prior, np.ndarray | jax.Array):
            raise TypeError("With no rows to update it, class_prior must be probabilities. Pass its mean().")
        return Classifier(_rule(family, density, prior.astype(dtype)), None, prior, "mean", widths)


def _width(keys: Keys, kind: Input, columns: Any) -> int | None:
    if kind is Input.SEQUENCES:
        return None
    for key in keys:
        columns = columns.get(key) if isinstance(columns, Mapping) else None
    if not isinstance(columns, int | np.integer) or columns < 1:
        raise ValueError(f"columns must say how many columns {'.'.join(keys) or 'x'} has, but it gives {columns!r}.")
    return int(columns)


def _scores(density: Density, x: Any) -> Float[Array, "n k"]:
    return cast_floats(density, jax.tree.leaves(x)[0].dtype).log_likelihood(x)


@program
def _rule(family: Family, density: Density, probabilities: Float[Array, " k"]) -> BayesRule:
    family, density = cast_floats((family, density), probabilities.dtype)
    failed = jnp.array([jnp.isnan(leaf).any() for leaf in jax.tree.leaves(density)], bool).any()
    return BayesRule(family, density, poison(log(probabilities), failed), jnp.ones_like(probabilities, bool))
