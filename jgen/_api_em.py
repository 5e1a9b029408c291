"""The public names for EM and for changing a fitted model."""

from jgen._driver.incomplete import summarize_incomplete

__all__ = ["summarize_incomplete"]
