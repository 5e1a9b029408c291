"""Each training row's likelihood under the fit without it, in closed form."""

from jgen._families.left_out import counts, gaussian
from jgen._families.left_out.base import LeftOut, log_likelihood_without

__all__ = ["LeftOut", "counts", "gaussian", "log_likelihood_without"]
