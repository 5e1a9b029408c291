"""The `Complement` family."""

from jgen._families.complement.family import Complement, ComplementScores

__all__ = ["Complement", "ComplementScores"]
