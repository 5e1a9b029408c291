"""Estimators that take the place of scikit-learn's, and three that it lacks."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'jgen.sklearn needs scikit-learn. In the checkout of jgen, run: pip install ".[sklearn]"', name=error.name
    ) from error

from jgen.sklearn._auto import AutoClassifier
from jgen.sklearn._categorical import CategoricalNB
from jgen.sklearn._counts import BernoulliNB, ComplementNB, MultinomialNB
from jgen.sklearn._discriminant import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from jgen.sklearn._gaussian import GaussianNB
from jgen.sklearn._logistic import LogisticRegression
from jgen.sklearn._markov import MarkovClassifier
from jgen.sklearn._mixed import MixedNB

__all__ = [
    "AutoClassifier",
    "BernoulliNB",
    "CategoricalNB",
    "ComplementNB",
    "GaussianNB",
    "LinearDiscriminantAnalysis",
    "LogisticRegression",
    "MarkovClassifier",
    "MixedNB",
    "MultinomialNB",
    "QuadraticDiscriminantAnalysis",
]
