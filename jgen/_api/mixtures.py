"""The public names for mixtures, and for summaries in research code."""

from jgen._families.mixture import Mixture
from jgen._generative.empty import empty_summary
from jgen._generative.incomplete import summarize_mixture

__all__ = ["Mixture", "empty_summary", "summarize_mixture"]
