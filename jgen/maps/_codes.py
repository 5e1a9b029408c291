"""Maps of category codes."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jgen._families.contract import changed
from jgen._families.discrete import code_faults
from jgen._families.mapped.map import Map, check_columns
from jgen._families.mapped.options import whole_number
from jgen._numerics.checks import Faults
from jgen._numerics.members import Members
from jgen._numerics.platform.sizes import round_up
from jgen._numerics.quantiles import NO_CODE, frequent_codes
from jgen._programs import program
from jgen._registry import register

_SAMPLE_ROWS, _LEAST_WIDTH = 2**12, 8

_frequent_codes = program(frequent_codes, static_argnums=2)


@register("jgen.maps.Codes")
class Codes(Map):
    """Category codes as they are, to stand beside `Bins` in a `Joined`. −1 and NaN are missing.

    >>> Codes()([[2, -1]]).tolist()
    [[2.0, -1.0]]
    """

    def faults(self, x: Float[Array, "n d"], *, fitting: bool) -> Faults:
        return code_faults(x)

    def width(self, columns: int) -> int:
        return columns

    def features(self, x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return x

    def rows(self, features: Float[Array, "n d"], key: PRNGKeyArray | None) -> Float[Array, "n d"]:
        return features


@register("jgen.maps.OneHot")
class OneHot(Map):
    """A feature for each common level of each column of codes: 1 where the row has it, and 0 elsewhere.

    A missing, rare or new level sets none. Feature i is for the code `codes[i]` in column `columns[i]`. Further
    features, which are always 0, bring the width to a power of two, so that programs are reused.

    Arguments:

    - `most_levels`: how many levels of one column get a feature.

    >>> import jgen
    >>> family = jgen.learn(jgen.Mapped(OneHot(), jgen.Bernoulli()), [[7], [7], [2]], [0, 0, 1])
    >>> family.map([[2], [7], [5]])[:, :2].tolist()
    [[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]]
    """

    columns: Int[Array, " m"] | None = eqx.field(repr=False)
    codes: Float[Array, " m"] | None = eqx.field(repr=False)
    most_levels: int = eqx.field(static=True)
    num_columns: int = eqx.field(static=True, repr=False)

    def __init__(self, most_levels: int = 64) -> None:
        self.most_levels = whole_number(most_levels, "most_levels", 1, 2**16)
        self.columns, self.codes, self.num_columns = None, None, 0

    def faults(self, x: Float[Array, "n d"], *, fitting: bool) -> Faults:
        return code_faults(x)

    def width(self, columns: int) -> int:
        assert self.codes is not None
        return len(self.codes)

    def fills_missing(self) -> bool:
        return True

    def sample_size(self) -> int:
        return max(_SAMPLE_ROWS, 16 * self.most_levels) if self.codes is None else 0

    def learned(self, x: Float[Array, "n d"], members: Members, key: PRNGKeyArray) -> Self:
        if self.codes is not None:
            return self
        table = np.sort(_frequent_codes(x, members.weights, self.most_levels)[0], 1)
        columns, places = np.nonzero(table != NO_CODE)
        padding = 0, round_up(max(len(columns), _LEAST_WIDTH)) - len(columns)
        codes = np.pad(table[columns, places], padding, constant_values=NO_CODE)
        columns, codes = jax.device_put((np.pad(columns, padding).astype(np.int32), codes))
        return changed(self, columns=columns, codes=codes, num_columns=x.shape[1])

    def features(self, x: Float[Array, "n d"]) -> Float[Array, "n m"]:
        assert self.columns is not None and self.codes is not None
        check_columns(self, x.shape[1], self.num_columns)
        return (jnp.take(x, self.columns, 1, mode="clip") == self.codes[None]).astype(x.dtype)
