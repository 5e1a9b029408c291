"""What the user says of the classes by name: how common they are, which is the event, and what mistakes cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from jgen._prediction import decisions
from jgen._tables.levels import recognised


@dataclass(frozen=True)
class Policy:
    """How probabilities become predictions. With no `threshold` or `costs`, the likeliest class is predicted."""

    classes: Sequence[str]
    event: int | None = None
    threshold: float | None = None
    costs: Float[np.ndarray, "k k"] | None = None

    @staticmethod
    def of(
        classes: Sequence[str],
        shares: Float[np.ndarray, " k"],
        event: str | None = None,
        threshold: float | None = None,
        costs: Sequence[str] | None = None,
    ) -> "Policy":
        """Of two classes, the `event` is by default the one with the lower share."""
        if threshold is not None and costs:
            raise ValueError("--threshold and --cost each settle the predictions. Pass one of them.")
        if threshold is not None and not 0 < threshold < 1:
            raise ValueError(f"--threshold is a probability between 0 and 1, not {threshold}.")
        rarer = int(shares[1] <= shares[0]) if len(classes) == 2 else None
        chosen = rarer if event is None else _place(event, classes, "--event")
        if threshold is not None and (chosen is None or len(classes) < 2):
            raise ValueError("--threshold needs two classes, or more and --event CLASS.")
        return Policy(classes, chosen, threshold, _cost_matrix(costs, classes) if costs else None)

    def decide(self, log_probabilities: Float[np.ndarray, "n k"]) -> Int[np.ndarray, " n"]:
        if self.costs is not None:
            return decisions.by_costs(log_probabilities, self.costs)
        if self.threshold is not None and self.event is not None:
            return decisions.by_threshold(log_probabilities, self.event, self.threshold)
        return log_probabilities.argmax(1)


def class_prior(
    entries: Sequence[str], classes: Sequence[str], shares: Float[np.ndarray, " k"]
) -> Float[np.ndarray, " k"]:
    """From `uniform`, or from entries `CLASS=SHARE`. The other classes divide the rest by their `shares`."""
    if [entry.lower() for entry in entries] == ["uniform"]:
        return np.full(len(classes), 1 / len(classes))
    prior = np.zeros(len(classes))
    for entry in entries:
        name, share = _assignment(entry, "--prior takes uniform, or CLASS=SHARE with a share between 0 and 1")
        if not 0 < share < 1:
            raise ValueError(f"In --prior {entry!r}, the share must lie between 0 and 1.")
        prior[_place(name, classes, "--prior")] = share
    rest, total = np.where(prior > 0, 0, shares), prior.sum()
    if not (total < 1 if rest.any() else abs(total - 1) <= 0.011):
        goal = "less than 1, as some classes are not named" if rest.any() else "1"
        raise ValueError(f"The shares in --prior add up to {total:g}, but must make {goal}.")
    return prior + (1 - total) * rest / rest.sum() if rest.any() else prior / total


def _cost_matrix(entries: Sequence[str], classes: Sequence[str]) -> Float[np.ndarray, "k k"]:
    """A mistake costs 1, unless `TRUE=COST` or `TRUE:PREDICTED=COST` says otherwise."""
    costs, pairs = 1 - np.eye(len(classes)), {}
    for entry in entries:
        name, cost = _assignment(entry, "--cost takes TRUE=COST or TRUE:PREDICTED=COST")
        # A class may have a colon in its name.
        splits = [(name[:i], name[i + 1 :]) for i, mark in enumerate(name) if mark == ":"]
        pair = next((pair for pair in splits if recognised(pair, classes).keys() == set(pair)), None)
        if recognised([name], classes) or not splits:
            true = _place(name, classes, "--cost")
            costs[true] = np.where(np.arange(len(classes)) == true, 0, cost)
        else:
            pairs[tuple(_place(part, classes, "--cost") for part in pair or splits[0])] = cost
    for cell, cost in pairs.items():
        costs[cell] = cost
    return costs


def _assignment(entry: str, usage: str) -> tuple[str, float]:
    name, equals, text = entry.rpartition("=")
    try:
        value = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        value = math.nan
    if not equals or not math.isfinite(value):
        raise ValueError(f"{usage}, not {entry!r}.")
    return name, value


def _place(name: str, classes: Sequence[str], option: str) -> int:
    if not (found := recognised([name], classes)):
        listed = ", ".join(f"{label!r:.40}" for label in classes[:12]) + ", …" * (len(classes) > 12)
        raise ValueError(f"{option} names {name!r}, but the classes are {listed}.")
    return classes.index(found[name])
