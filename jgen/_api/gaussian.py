"""More public names of `jgen`."""

import jgen._families.low_rank  # noqa: F401  (so that files can name it)
from jgen._families.few_shot import FewShotGaussian
from jgen._generative.given import from_density

__all__ = ["FewShotGaussian", "from_density"]
