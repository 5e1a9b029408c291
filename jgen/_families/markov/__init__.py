"""The `Markov` family."""

from jgen._families.markov.family import DirichletMarkovDensity, Markov, MarkovDensity

__all__ = ["DirichletMarkovDensity", "Markov", "MarkovDensity"]
