"""The public names of `jgen`."""

from jgen import conjugate
from jgen._data.rows.workers import local_devices
from jgen._data.streams.batches import BatchError
from jgen._families.bernoulli import Bernoulli
from jgen._families.categorical import Categorical
from jgen._families.contract import Density, Family, Input, LeftOut
from jgen._families.gaussian import Gaussian
from jgen._families.mapped import Mapped
from jgen._families.markov import Markov
from jgen._families.multinomial import Multinomial
from jgen._families.poisson import Poisson
from jgen._families.product import Product
from jgen._families.wrapper import WrappedDensity, Wrapper
from jgen._files import load, save
from jgen._generative.changing import update, with_class_prior
from jgen._generative.em import EMInfo
from jgen._generative.fit import fit
from jgen._generative.incomplete import summarize_incomplete
from jgen._generative.model import Classifier
from jgen._generative.pipeline import estimate, merge, summarize
from jgen._generative.semi_supervised import fit_em
from jgen._generative.stream import summarize_stream
from jgen._generative.summary import Summary
from jgen._generative.validation.cross_validation import CrossValidation, cross_validate
from jgen._generative.validation.leave_one_out import leave_one_out
from jgen._logistic.fit import LogisticInfo, fit_logistic
from jgen._logistic.model import LogisticClassifier
from jgen._logistic.stream import fit_logistic_stream
from jgen._numerics.errors import ConvergenceWarning, DataError, NoEstimateError
from jgen._numerics.members import Members
from jgen._numerics.statistics import Statistic
from jgen._registry import register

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
    "Input",
    "LeftOut",
    "LogisticClassifier",
    "LogisticInfo",
    "Mapped",
    "Markov",
    "Members",
    "Multinomial",
    "NoEstimateError",
    "Poisson",
    "Product",
    "Statistic",
    "Summary",
    "WrappedDensity",
    "Wrapper",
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
    "register",
    "save",
    "summarize",
    "summarize_incomplete",
    "summarize_stream",
    "update",
    "with_class_prior",
]
from jgen._api import calibration
from jgen._api.calibration import *  # noqa: F403

__all__ += calibration.__all__
from jgen._api import gaussian  # noqa: E402
from jgen._api.gaussian import *  # noqa: E402, F403

__all__ += gaussian.__all__
from jgen._api import mixtures  # noqa: E402
from jgen._api.mixtures import *  # noqa: E402, F403

__all__ += mixtures.__all__
from jgen._api import learned  # noqa: E402
from jgen._api.learned import *  # noqa: E402, F403

__all__ += learned.__all__
