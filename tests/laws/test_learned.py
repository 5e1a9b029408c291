"""Once a family has learned from a sample, the laws hold for it as for any other."""

from functools import cache

import numpy as np
import pytest

import jgen
from jgen import maps
from tests.laws import test_summaries as laws
from tests.laws.cases import Case, measurements

FAMILIES = {
    "tree of bins": jgen.Binned(3, jgen.TreeAugmented()),
    "kernel": jgen.Mapped(maps.Chain(maps.NormalScores(), maps.Landmarks(4)), jgen.Gaussian("diag")),
}
LAWS = [
    laws.test_merging_any_split_in_any_order_gives_the_whole,
    laws.test_an_integer_weight_repeats_the_row,
    laws.test_soft_labels_are_weighted_copies_of_the_row,
    laws.test_permuting_rows_and_classes_changes_only_the_order,
    laws.test_probabilities_are_finite_and_sum_to_one_with_almost_no_data,
]


@cache
def learned(name):
    x, y = Case(name, None, measurements, None).data(0, np.float32, rows=240)
    return Case(name, jgen.learn(FAMILIES[name], x, y), measurements, None)


@pytest.mark.parametrize("name", ["tree of bins", pytest.param("kernel", marks=pytest.mark.exhaustive)])
@pytest.mark.exhaustive
def test_the_laws_of_summaries(name):
    case = learned(name)
    for law in LAWS:
        law(case=case, dtype=np.float32)
    for junk in (np.nan, np.inf, 3e38):
        laws.test_weight_zero_drops_the_row_whatever_it_holds(case, np.float32, junk)
    laws.test_a_bad_value_raises_with_its_place(case)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", FAMILIES)
def test_transformations(name):
    laws.test_jit_and_vmap_agree_with_eager_and_turn_bad_values_into_nan(learned(name))
