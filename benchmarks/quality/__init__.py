"""How good the probabilities are on real data, beside tuned logistic regression and LightGBM."""
