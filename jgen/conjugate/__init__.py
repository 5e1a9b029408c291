"""Conjugate priors as batched pytrees. `update(data)` returns the posterior, of the same type."""

from jgen.conjugate._beta import Beta
from jgen.conjugate._dirichlet import Dirichlet
from jgen.conjugate._gamma import Gamma
from jgen.conjugate._normal import Normal
from jgen.conjugate._normal_inverse_wishart import NormalInverseWishart

__all__ = ["Beta", "Dirichlet", "Gamma", "Normal", "NormalInverseWishart"]
