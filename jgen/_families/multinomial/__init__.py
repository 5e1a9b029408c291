"""The `Multinomial` family."""

from jgen._families.multinomial.family import DirichletMultinomialDensity, Multinomial, MultinomialDensity

__all__ = ["DirichletMultinomialDensity", "Multinomial", "MultinomialDensity"]
