"""The public names of `jgen`."""

from jgen import conjugate
from jgen._classifiers.summary import Summary
from jgen._core.errors import DataError, NoEstimateError
from jgen._core.members import Members
from jgen._driver.batches import BatchError
from jgen._driver.changing import update, with_class_prior
from jgen._driver.cross_validation import CrossValidation, cross_validate
from jgen._driver.fit import fit
from jgen._driver.incomplete import summarize_incomplete
from jgen._driver.leave_one_out import leave_one_out
from jgen._driver.logistic import ConvergenceWarning, LogisticInfo, fit_logistic
from jgen._driver.models import Classifier, LogisticClassifier
from jgen._driver.pipeline import estimate, merge, summarize
from jgen._driver.semi_supervised import EMInfo, fit_em
from jgen._driver.stream_logistic import fit_logistic_stream
from jgen._driver.stream_summary import summarize_stream
from jgen._driver.workers import local_devices
from jgen._families.base import Density, Family
from jgen._families.bernoulli import Bernoulli
from jgen._families.categorical import Categorical
from jgen._families.gaussian import Gaussian
from jgen._families.markov import Markov
from jgen._families.multinomial import Multinomial
from jgen._families.poisson import Poisson
from jgen._families.product import Product
from jgen._files import load, save

__all__ = [
    "BatchError",
    "Bernoulli",
    "Categorical",
    "Classifier",
    "ConvergenceWarning",
    "CrossValidation",
    "DataError",
    "Density",
    "EMInfo",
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
    "cross_validate",
    "estimate",
    "fit",
    "fit_em",
    "fit_logistic",
    "fit_logistic_stream",
    "leave_one_out",
    "load",
    "local_devices",
    "merge",
    "save",
    "summarize",
    "summarize_incomplete",
    "summarize_stream",
    "update",
    "with_class_prior",
]
