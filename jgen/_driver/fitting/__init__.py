"""Closed-form fits, and EM built from them."""
