"""The public names of `jgen`."""

from jgen import conjugate
from jgen._classifiers.summary import Summary
from jgen._core.errors import ConvergenceWarning, DataError, NoEstimateError
from jgen._core.members import Members
from jgen._driver.fitting.changing import update, with_class_prior
from jgen._driver.fitting.fit import fit
from jgen._driver.fitting.incomplete import summarize_incomplete
from jgen._driver.fitting.pipeline import estimate, merge, summarize
from jgen._driver.fitting.semi_supervised import EMInfo, fit_em
from jgen._driver.logistic.fit import LogisticInfo, fit_logistic
from jgen._driver.models import Classifier, LogisticClassifier
from jgen._driver.rows.workers import local_devices
from jgen._driver.streaming.batches import BatchError
from jgen._driver.streaming.logistic import fit_logistic_stream
from jgen._driver.streaming.summary import summarize_stream
from jgen._driver.validation.cross_validation import CrossValidation, cross_validate
from jgen._driver.validation.leave_one_out import leave_one_out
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
