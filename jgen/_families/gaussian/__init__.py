"""Gaussian class-conditionals with tied, full, diagonal or spherical covariance."""

from jgen._families.gaussian.family import Gaussian

__all__ = ["Gaussian"]
