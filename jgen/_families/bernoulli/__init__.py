"""The `Bernoulli` family."""

from jgen._families.bernoulli.family import Bernoulli, BernoulliDensity

__all__ = ["Bernoulli", "BernoulliDensity"]
