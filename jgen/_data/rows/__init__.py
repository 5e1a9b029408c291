"""Rows wherever they lie, behind one interface that runs a function over their blocks."""
