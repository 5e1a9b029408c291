"""More public names of `jgen`."""

from jgen._auto.fit import fit_auto, fit_auto_stream
from jgen._calibration.conformal import ConformalSets, fit_conformal
from jgen._calibration.fit import fit_calibrated, fit_calibrated_stream
from jgen._calibration.held_out import calibrate
from jgen._calibration.model import CalibratedClassifier
from jgen._calibration.shift import estimate_class_prior
from jgen._generative.validation.out_of_fold import out_of_fold

__all__ = [
    "CalibratedClassifier",
    "ConformalSets",
    "calibrate",
    "estimate_class_prior",
    "fit_auto",
    "fit_auto_stream",
    "fit_calibrated",
    "fit_calibrated_stream",
    "fit_conformal",
    "out_of_fold",
]
