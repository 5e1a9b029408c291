"""Data that the calibration tests share, so that they share compiled programs too."""

import numpy as np

CHANCES = np.array([[0.8, 0.3, 0.5], [0.3, 0.7, 0.5], [0.4, 0.2, 0.5]])
COPIES = 4


def flags(rows, seed=0, shares=(0.5, 0.3, 0.2)):
    """Each column comes four times, so naive Bayes counts its evidence four times. Also the true probabilities."""
    random = np.random.default_rng(seed)
    y = random.choice(3, rows, p=shares)
    x = random.random((rows, 3)) < CHANCES[y]
    joint = np.where(x[:, None], CHANCES, 1 - CHANCES).prod(2) * shares
    return np.tile(x, COPIES).astype(np.float32), y, joint / joint.sum(1, keepdims=True)


def log_loss(model, x, y):
    return -np.asarray(model.predict_log_proba(x))[np.arange(len(y)), y].mean()
