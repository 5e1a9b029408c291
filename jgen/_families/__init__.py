"""The mathematics of each class-conditional distribution: pure functions of arrays."""
