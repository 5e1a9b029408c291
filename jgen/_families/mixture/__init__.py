"""Several components of any family in each class."""

from jgen._families.mixture.family import Mixture

__all__ = ["Mixture"]
