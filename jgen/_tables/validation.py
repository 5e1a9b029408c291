"""Cross-validating a table model, and the baseline that knows only the class shares."""

import statistics
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, Int

from jgen._tables.assessment import Assessment, Figures
from jgen._tables.cells import Batch, coded, weights_of
from jgen._tables.classifier import piece_rows
from jgen._tables.fitting import fit_table
from jgen._tables.folds import FoldRows, Folds
from jgen._tables.kinds import Reading
from jgen._tables.options import ModelOptions
from jgen._tables.policy import Policy, class_prior
from jgen._tables.spool import RowQueue, Spool
from jgen._tables.vocabulary import numbered, positions


@dataclass
class Validation:
    """The scores of all held-out rows together, and the figures of each fold."""

    pooled: Assessment
    folds: list[Figures] = field(default_factory=list)
    folds_by_class: list[dict[str, Figures]] = field(default_factory=list)
    fold_seconds: list[float] = field(default_factory=list)
    log_probabilities: list[Spool[Float[np.ndarray, "n k"]]] = field(default_factory=list)

    def add(self, fold: Assessment) -> None:
        self.pooled.absorb(fold)
        self.folds.append(fold.overall()[0])
        self.folds_by_class.append(fold.by_class())

    def overall(self) -> tuple[Figures, Figures]:
        """The figures of all rows, and their standard errors over folds. AUC is the mean over folds."""
        areas = [fold["auc"] for fold in self.folds if not np.isnan(fold["auc"])]
        return self.pooled.overall()[0] | {"auc": statistics.mean(areas or [np.nan])}, _standard_errors(self.folds)

    def by_class(self) -> dict[str, Figures]:
        found = self.pooled.by_class()
        for name, figures in found.items():
            errors = _standard_errors([fold[name] for fold in self.folds_by_class])
            figures |= {f"{key}_error": errors[key] for key in ("precision", "recall")}
        return found

    @property
    def seconds(self) -> float:
        return statistics.median(self.fold_seconds)


def cross_validate(
    data: Folds,
    folds: Iterable[int],
    label: str,
    readings: Mapping[str, Reading],
    options: ModelOptions,
    policy: Policy,
    *,
    keep: bool = False,
) -> Validation:
    """No fold's fit sees its words or levels. `keep` holds on to the log-probabilities, for `out_of_fold`."""
    result = Validation(Assessment(policy))
    for fold in folds:
        start, scores, kept = time.perf_counter(), Assessment(policy), Spool[np.ndarray]()
        table = fit_table(FoldRows(data, fold, held_out=False), label, readings, options)
        # The other folds may lack a class.
        columns = positions(policy.classes, numbered(table.classes), len(policy.classes))
        for batch in FoldRows(data, fold, held_out=True):
            for piece, found in table.pieces(batch, scores.rows + 1):
                found = np.where(columns < 0, -np.inf, found[:, columns])
                scores.add(coded(piece, label), found, weights_of(piece))
                if keep:
                    kept.append(found)
        result.fold_seconds.append(time.perf_counter() - start)
        result.log_probabilities.append(kept)
        result.add(scores)
    return result


def guessing(data: Folds, policy: Policy, prior: Sequence[str]) -> Validation:
    """Each fold is given the class shares of the others, or the `prior`."""
    result = Validation(Assessment(policy))
    for held_out in data.totals:
        shares = shares_of([totals for totals in data.totals if totals is not held_out], policy.classes)
        result.add(
            Assessment.of_guessing(policy, class_prior(prior, policy.classes, shares) if prior else shares, held_out)
        )
    return result


def shares_of(folds: Sequence[Counter[str]], classes: Sequence[str]) -> Float[np.ndarray, " k"]:
    weights = np.array([sum(totals[name] for totals in folds) for name in classes])
    return weights / weights.sum()


def out_of_fold(
    data: Folds, result: Validation
) -> Iterator[tuple[Batch, Int[np.ndarray, " n"], Float[np.ndarray, "n k"]]]:
    """Parts of the table in its order, with the fold and the held-out log-probabilities of each row."""
    queues = [RowQueue(kept, np.concatenate) for kept in result.log_probabilities]
    num_classes = len(result.pooled.policy.classes)
    for batch, folds in data:
        for rows in piece_rows(len(folds), num_classes):
            own, found = folds[rows], np.empty((len(folds[rows]), num_classes))
            for fold in np.unique(own):
                found[own == fold] = queues[fold].take(int((own == fold).sum()))
            yield {name: cells[rows] for name, cells in batch.items()}, own, found


def _standard_errors(folds: Sequence[Figures]) -> Figures:
    """The deviation between the folds that have a figure, over the root of their number."""
    values = {key: [fold[key] for fold in folds if not np.isnan(fold[key])] for key in folds[0]}
    return {key: statistics.stdev(own) / len(own) ** 0.5 if len(own) > 1 else np.nan for key, own in values.items()}
