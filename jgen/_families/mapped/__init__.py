"""The `Mapped` family."""

from jgen._families.mapped.family import Mapped

__all__ = ["Mapped"]
