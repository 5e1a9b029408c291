"""Passes over streams of batches, with checkpoints."""
