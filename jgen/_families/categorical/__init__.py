"""The `Categorical` family."""

from jgen._families.categorical.counts import LevelCounts
from jgen._families.categorical.density import CategoricalDensity
from jgen._families.categorical.family import Categorical

__all__ = ["Categorical", "CategoricalDensity", "LevelCounts"]
