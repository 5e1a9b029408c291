"""Logistic regression: its objective, its preconditioner and its solvers, one step at a time."""
