"""Primitives whose best form depends on the device. Nothing outside this folder asks which that is."""
