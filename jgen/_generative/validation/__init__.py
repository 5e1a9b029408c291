"""Held-out scores without refitting."""
