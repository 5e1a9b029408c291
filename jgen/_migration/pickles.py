"""The classes that pickles of 0.2.0 name. Those whose fields have changed turn into their successors."""

import importlib
from typing import Any

import jax

from jgen._generative.bayes import estimate_rule
from jgen._generative.model import Classifier
from jgen._generative.summary import Summary
from jgen._migration.statistics import upgraded
from jgen._numerics.platform.float64 import precision_of
from jgen._programs import program
from jgen._registry import REGISTERED


class _Summary(Summary):
    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, statistics=upgraded(state["statistics"]))
        object.__setattr__(self, "__class__", Summary)


class _GaussianDensity:
    """It had other fields, so its model is estimated again, as one from a file of that time is."""


class _Classifier(Classifier):
    def __setstate__(self, state: dict[str, Any]) -> None:
        rule, summary = state["rule"], state["summary"]
        if any(isinstance(leaf, _GaussianDensity) for leaf in jax.tree.leaves(rule.density)):
            estimate = program(estimate_rule, static_argnums=2)
            with precision_of(summary.dtype):
                rule = estimate(rule.family, summary, state["method"], state["given_class_prior"])[0]
        vars(self).update(state, rule=rule, columns=summary.widths)
        object.__setattr__(self, "__class__", Classifier)


def former_class(name: str) -> type:
    importlib.import_module("jgen._tables.options" if name == "Recipe" else "jgen._api")
    former = {"Summary": _Summary, "Classifier": _Classifier, "Recipe": REGISTERED.get("jgen.tables.ModelOptions")}
    former |= dict.fromkeys(("TiedDensity", "FullDensity", "DiagonalDensity"), _GaussianDensity)
    if (found := former.get(name) or REGISTERED.get(f"jgen.{name}")) is None:
        raise AttributeError(name)
    return found
