"""The mathematics of logistic regression: pure functions of a block or of a solver's state."""
