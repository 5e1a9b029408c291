"""Checks concrete values, cuts rows into blocks, places them on devices and folds the results."""
