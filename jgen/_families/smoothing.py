"""A discrete family's pseudo-count: 1 unless it is given, or `fit_calibrated` chooses it."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jgen._numerics.checks import positive

# Being this very array marks it as left out, so `Multinomial()` and `Multinomial(2)` are one pytree and one program.
_LEFT_OUT = np.array(1.0)
_LEFT_OUT.flags.writeable = False
_PSEUDO_COUNTS = 1.0, 0.003, 0.01, 0.03, 0.1, 0.3, 3.0, 10.0


def pseudo_count(alpha: ArrayLike | None) -> Any:
    return _LEFT_OUT if alpha is None else positive(alpha, "alpha")


def open_alpha(alpha: Any) -> dict[Hashable, Sequence[Any]]:
    return {"alpha": _PSEUDO_COUNTS} if alpha is _LEFT_OUT else {}
