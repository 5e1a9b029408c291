"""The public names for model files."""

from jgen._files import load, save

__all__ = ["load", "save"]
