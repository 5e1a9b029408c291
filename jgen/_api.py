"""The public names of `jgen`."""

from jgen import conjugate
from jgen._classifiers.summary import Summary
from jgen._core.errors import DataError, NoEstimateError
from jgen._core.members import Members
from jgen._driver.fit import fit
from jgen._driver.logistic import ConvergenceWarning, LogisticInfo, fit_logistic
from jgen._driver.models import Classifier, LogisticClassifier
from jgen._driver.pipeline import estimate, merge, summarize
from jgen._families.base import Density, Family
from jgen._families.bernoulli import Bernoulli
from jgen._families.categorical import Categorical
from jgen._families.gaussian import Gaussian
from jgen._families.markov import Markov
from jgen._families.multinomial import Multinomial
from jgen._families.poisson import Poisson
from jgen._families.product import Product

__all__ = [
    "Bernoulli",
    "Categorical",
    "Classifier",
    "ConvergenceWarning",
    "DataError",
    "Density",
    "Family",
    "Gaussian",
    "LogisticClassifier",
    "LogisticInfo",
    "Markov",
    "Members",
    "Multinomial",
    "NoEstimateError",
    "Poisson",
    "Product",
    "Summary",
    "conjugate",
    "estimate",
    "fit",
    "fit_logistic",
    "merge",
    "summarize",
]
