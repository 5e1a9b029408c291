"""The `TreeAugmented` family."""

from jgen._families.tree_augmented.family import TreeAugmented

__all__ = ["TreeAugmented"]
