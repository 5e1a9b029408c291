"""The public names for scoring a model on held-out rows."""

from jgen._driver.cross_validation import CrossValidation, cross_validate
from jgen._driver.leave_one_out import leave_one_out

__all__ = ["CrossValidation", "cross_validate", "leave_one_out"]
