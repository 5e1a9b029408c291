"""Fits over streams of batches, with checkpoints."""
