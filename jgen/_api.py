"""The public names of `jgen`, which imports each from its home when it is first used."""

import jgen._families.low_rank  # noqa: F401  (so that files can name it)
from jgen import conjugate, maps
from jgen._auto.fit import fit_auto, fit_auto_stream
from jgen._calibration.conformal import ConformalSets, fit_conformal
from jgen._calibration.fit import fit_calibrated, fit_calibrated_stream
from jgen._calibration.held_out import calibrate
from jgen._calibration.model import CalibratedClassifier
from jgen._calibration.shift import estimate_class_prior
from jgen._data.rows.workers import local_devices
from jgen._data.streams.batches import BatchError
from jgen._families.bernoulli import Bernoulli
from jgen._families.binned import Binned
from jgen._families.categorical import Categorical
from jgen._families.contract import Density, Family, Input, LeftOut
from jgen._families.few_shot import FewShotGaussian
from jgen._families.gaussian import Gaussian
from jgen._families.mapped import Mapped
from jgen._families.markov import Markov
from jgen._families.mixture import Mixture
from jgen._families.multinomial import Multinomial
from jgen._families.poisson import Poisson
from jgen._families.product import Product
from jgen._families.tree_augmented import TreeAugmented
from jgen._families.wrapper import WrappedDensity, Wrapper
from jgen._files import load, save
from jgen._generative.changing import update, with_class_prior
from jgen._generative.em import EMInfo
from jgen._generative.empty import empty_summary
from jgen._generative.fit import fit
from jgen._generative.given import from_density
from jgen._generative.incomplete import summarize_incomplete, summarize_mixture
from jgen._generative.learning import learn, learn_stream
from jgen._generative.merging import merge
from jgen._generative.model import Classifier
from jgen._generative.pipeline import estimate, summarize
from jgen._generative.semi_supervised import fit_em
from jgen._generative.stream import summarize_stream
from jgen._generative.summary import Summary
from jgen._generative.validation.cross_validation import CrossValidation, cross_validate
from jgen._generative.validation.leave_one_out import leave_one_out
from jgen._generative.validation.out_of_fold import out_of_fold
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
    "Binned",
    "CalibratedClassifier",
    "Categorical",
    "Classifier",
    "ConformalSets",
    "ConvergenceWarning",
    "CrossValidation",
    "DataError",
    "Density",
    "EMInfo",
    "Family",
    "FewShotGaussian",
    "Gaussian",
    "Input",
    "LeftOut",
    "LogisticClassifier",
    "LogisticInfo",
    "Mapped",
    "Markov",
    "Members",
    "Mixture",
    "Multinomial",
    "NoEstimateError",
    "Poisson",
    "Product",
    "Statistic",
    "Summary",
    "TreeAugmented",
    "WrappedDensity",
    "Wrapper",
    "calibrate",
    "conjugate",
    "cross_validate",
    "empty_summary",
    "estimate",
    "estimate_class_prior",
    "fit",
    "fit_auto",
    "fit_auto_stream",
    "fit_calibrated",
    "fit_calibrated_stream",
    "fit_conformal",
    "fit_em",
    "fit_logistic",
    "fit_logistic_stream",
    "from_density",
    "learn",
    "learn_stream",
    "leave_one_out",
    "load",
    "local_devices",
    "maps",
    "merge",
    "out_of_fold",
    "register",
    "save",
    "summarize",
    "summarize_incomplete",
    "summarize_mixture",
    "summarize_stream",
    "update",
    "with_class_prior",
]
