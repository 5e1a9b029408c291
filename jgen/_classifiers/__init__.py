"""Bayes' rule and logistic training, as pure functions of blocks of rows."""
