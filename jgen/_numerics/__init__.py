"""Numerical primitives, which know nothing of classifiers."""
