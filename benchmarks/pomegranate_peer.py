"""pomegranate as a peer. Imported only where it is installed."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from pomegranate.bayes_classifier import BayesClassifier
from pomegranate.distributions import Bernoulli, Categorical, Normal
from pomegranate.markov_chain import MarkovChain

from benchmarks import reference
from benchmarks.problem import Problem


def fit(problem: Problem, x: np.ndarray, y: np.ndarray) -> Any:
    if problem.model == "markov":
        return _fit_chains(problem, x, y)

    def distribution() -> Any:
        if problem.model == "categorical":
            return Categorical(pseudocount=1)
        return Bernoulli() if problem.model == "bernoulli" else Normal(covariance_type=problem.model)

    def tensor(x: np.ndarray) -> Any:
        return (torch.from_numpy(x) > 0).float() if problem.model == "bernoulli" else torch.from_numpy(x)

    model = BayesClassifier([distribution() for _ in range(problem.classes)]).fit(tensor(x), torch.from_numpy(y))
    return SimpleNamespace(predict_proba=lambda x: model.predict_proba(tensor(x)))


def _fit_chains(problem: Problem, x: np.ndarray, y: np.ndarray) -> Any:
    chains = [
        MarkovChain(k=1, n_categories=[problem.levels]).fit(torch.from_numpy(x[y == label])[:, :, None])
        for label in range(problem.classes)
    ]

    def log_likelihood(chain: Any, x: np.ndarray) -> np.ndarray:
        first, steps = (part.probs[0].log().numpy() for part in chain.distributions)
        return first[x[:, 0]] + steps[x[:, :-1], x[:, 1:]].sum(1)

    def predict_proba(x: np.ndarray) -> np.ndarray:
        """For the check alone, from pomegranate's fitted tables."""
        return reference.bayes_rule(np.stack([log_likelihood(chain, x) for chain in chains], 1), y)

    return SimpleNamespace(predict_proba=predict_proba)
