"""More public names of `jgen`."""

import jgen._families.low_rank  # noqa: F401  (so that files can name it)

__all__: list[str] = []
