"""Gaussian classes with a shared covariance, plus a few directions of each class's own."""

from jgen._families.low_rank.family import LowRankGaussian

__all__ = ["LowRankGaussian"]
