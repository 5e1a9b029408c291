"""The public names for EM and for changing a fitted model."""

from jgen._driver.changing import update, with_class_prior
from jgen._driver.incomplete import summarize_incomplete
from jgen._driver.semi_supervised import EMInfo, fit_em

__all__ = ["EMInfo", "fit_em", "summarize_incomplete", "update", "with_class_prior"]
