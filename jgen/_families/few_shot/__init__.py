"""The tied Gaussian for far fewer rows than columns, at a cost that follows the rows."""

from jgen._families.few_shot.family import FewShotGaussian

__all__ = ["FewShotGaussian"]
