"""The `Binned` family."""

from jgen._families.binned.family import Binned

__all__ = ["Binned"]
