"""`fit`: the whole pipeline in one call."""

from __future__ import annotations

import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jgen._data.dataset import Dataset
from jgen._data.holes import has_missing
from jgen._families.contract import Family, Method
from jgen._generative import padding
from jgen._generative.bayes import ClassPrior
from jgen._generative.care import asks_for_care, estimate_once, prepare_estimate, summary_kernel
from jgen._generative.incomplete import expected_summary
from jgen._generative.learning import recalled
from jgen._generative.model import Classifier
from jgen._generative.pipeline import checked_options, classifier_of, estimate_checked, reduce_data, training_data
from jgen._generative.summary import Summary
from jgen._numerics.checks import transforming
from jgen._programs import meanwhile
from jgen.conjugate import Dirichlet


def fit(
    family: Family,
    x: PyTree,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    num_classes: int | None = None,
    method: Method = "mean",
    class_prior: ArrayLike | Dirichlet | None = None,
) -> Classifier:
    """Fit a classifier in closed form: `estimate(family, summarize(family, x, y))`.

    Under tied or full covariance, missing cells have no closed form, and the summary comes from EM. So does a
    `Mixture`'s.

    Arguments:

    - `family`: the kind of density, with its prior, such as `jgen.Gaussian("tied")`.
    - `x`: the rows, [n, d]. Some families also take sparse rows or a list of sequences, and a `Product` a dict.
    - `y`: the class of each row, as integers in [0, k), or soft labels [n, k].
    - `weights`: how many times each row counts, [n]. A row of weight 0 may hold anything.
    - `num_classes`: k. It is read from a concrete `y`, and required under a transformation.
    - `method`: `"ml"`, `"map"`, the posterior `"mean"` or the exact `"predictive"`.
    - `class_prior`: fixed probabilities [k] or a `Dirichlet`. The default is the class frequencies.

    >>> import jgen
    >>> model = fit(jgen.Gaussian("tied"), [[0], [1], [2], [4], [5], [6]], [0, 0, 0, 1, 1, 1])
    >>> model.predict([[2.5], [3.5]]).tolist()
    [0, 1]
    """
    data = training_data(family, x, y, weights, num_classes)
    class_prior = checked_options(method, class_prior, data.num_classes)
    if transforming() or family.component_steps():
        return estimate_checked(family, expected_summary(data, method), method, class_prior, data)
    return fit_draft(family, Draft.ahead_of(data, family, method, class_prior), method, class_prior)


class Draft:
    """The quick summary of concrete rows. Its estimate tells whether the careful one is needed, at no extra cost."""

    def __init__(self, data: Dataset) -> None:
        self.data, self.is_careful = data, False
        self.summary = reduce_data(data, summary_kernel(data.family, data.num_classes, quick=True))

    @staticmethod
    def ahead_of(data: Dataset, family: Family, method: Method, class_prior: ClassPrior) -> Draft:
        """The draft. While its program compiles, so does that of its estimate."""

        def next_step(blank: Summary) -> None:
            if (
                type(blank) is Summary
                and blank.num_classes >= data.num_classes
                and not family.sample_size(data.num_classes)
            ):
                blank = padding.with_shape(blank, padding.shape_for(data.family, data.num_classes, data.widths))
                prepare_estimate(family, blank, method, class_prior)

        if data.on_devices():
            return Draft(data)
        with meanwhile(next_step):
            return Draft(data)

    def refine(self) -> Summary:
        if not self.is_careful:
            careful = summary_kernel(self.data.family, self.data.num_classes, quick=False)
            self.summary, self.is_careful = reduce_data(self.data, careful), True
        return self.summary


def fit_draft(family: Family, draft: Draft, method: Method, class_prior: ClassPrior) -> Classifier:
    """Ordinary rows take one pass and one wait. Only an estimate that fails makes anyone look at them again."""
    family = recalled(family, draft.summary)
    rule, faults = estimate_once(family, draft.summary, method, class_prior, quick=not draft.is_careful)
    if faults is not None and np.isnan(draft.summary.class_weights.high).any() and has_missing(draft.data):
        return estimate_checked(family, expected_summary(draft.data, method), method, class_prior, draft.data)
    if faults is not None and not draft.is_careful and asks_for_care(family, draft.summary, faults):
        rule, faults = estimate_once(family, draft.refine(), method, class_prior, quick=False)
    return classifier_of(rule, faults, draft.summary, method, class_prior, draft.data)
