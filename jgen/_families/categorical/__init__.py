"""The `Categorical` family."""

from jgen._families.categorical.counts import LevelCounts
from jgen._families.categorical.family import Categorical, CategoricalDensity

__all__ = ["Categorical", "CategoricalDensity", "LevelCounts"]
