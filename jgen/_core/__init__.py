"""Numerical primitives that every family shares. All platform choices are made here."""
