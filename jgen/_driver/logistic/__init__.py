"""Logistic regression over rows in memory."""
