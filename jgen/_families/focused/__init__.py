"""A family that attends to the rows where the classes meet."""

from jgen._families.focused.family import Focused

__all__ = ["Focused"]
