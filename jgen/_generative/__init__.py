"""Generative classifiers: a family's summary, its estimate and Bayes' rule."""
