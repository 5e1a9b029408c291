"""The `Poisson` family."""

from jgen._families.poisson.family import NegativeBinomialDensity, Poisson, PoissonDensity

__all__ = ["NegativeBinomialDensity", "Poisson", "PoissonDensity"]
