"""Probabilities that are fitted to held-out scores, pools of models, and prediction sets."""
