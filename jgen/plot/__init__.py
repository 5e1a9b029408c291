"""Plots of models, predictions and priors. Each draws on `ax`, or on a new figure, and returns the axes."""

import importlib.util

if importlib.util.find_spec("matplotlib") is None:
    raise ModuleNotFoundError(
        'jgen.plot needs Matplotlib: pip install matplotlib, or in jgen\'s checkout, pip install ".[cli]".',
        name="matplotlib",
    )

from jgen.plot._classes import decision_regions, projection
from jgen.plot._priors import prior_and_posterior
from jgen.plot._scores import calibration, confusion_matrix

__all__ = ["calibration", "confusion_matrix", "decision_regions", "prior_and_posterior", "projection"]
