"""A model that knows its columns and its labels."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from jaxtyping import Float, Shaped

from jgen._numerics.errors import DataError
from jgen._prediction.decisions import with_prior
from jgen._registry import register
from jgen._tables.cells import Batch, Kind, num_rows
from jgen._tables.design import Design
from jgen._tables.encoder import Encoder
from jgen._tables.kinds import Reading
from jgen._tables.options import ModelOptions
from jgen._tables.policy import class_prior
from jgen._tables.spelling import USUAL_MISSING
from jgen._tables.vocabulary import numbered
from jgen._tables.words import TextVersion

if TYPE_CHECKING:
    from narwhals.typing import IntoDataFrame

    from jgen._calibration.model import CalibratedClassifier
    from jgen._generative.model import Classifier
    from jgen._logistic.model import LogisticClassifier

_MOST_OUTPUT_CELLS = 2**22


@register("jgen.tables.TableClassifier")
@dataclass(frozen=True, eq=False)
class TableClassifier:
    """What `jgen fit` saves. It predicts on a pandas, Polars or Arrow data frame, matching columns by name.

    `missing` are the texts that mean a missing cell, if not the usual ones. `imputed` says that the
    summary holds expected values in place of missing cells, which makes it unfit for merging. If the rows had
    weights, `weights` names their column and `class_weights` has their totals. `gaps` counts missing cells by column.

    `jgen.load` returns one. This example fits it as `jgen fit pets.csv --label pet` would, without the files:

    >>> import pandas as pd
    >>> from jgen._tables.cells import code
    >>> from jgen._tables.fitting import fit_table
    >>> rows = {"coat": code(["fur", "scales"]), "pet": code(["cat", "fish"])}
    >>> table = fit_table([rows], "pet", {"coat": Reading("category")}, ModelOptions("naive-bayes"))
    >>> frame = pd.DataFrame({"coat": ["fur"]})
    >>> table.predict(frame).tolist(), table.predict_proba(frame).round(3).tolist()
    (['cat'], [[0.667, 0.333]])
    """

    model: Classifier | LogisticClassifier | CalibratedClassifier
    options: ModelOptions
    encoder: Encoder
    label: str
    classes: tuple[str, ...]
    class_rows: tuple[int, ...]
    ignored: dict[str, str]
    missing: tuple[str, ...] | None = None
    design: Design | None = None
    imputed: bool = False
    weights: str | None = None
    class_weights: tuple[float, ...] | None = None
    gaps: dict[str, int] | None = None

    def __setstate__(self, state: dict[str, object]) -> None:
        # 0.2.0 called the options a recipe.
        vars(self).update({"options" if name == "recipe" else name: value for name, value in state.items()})

    def predict(self, frame: IntoDataFrame) -> Shaped[np.ndarray, " n"]:
        """The likeliest label of each row, as the text that the training table held.

        Arguments:

        - `frame`: a pandas, Polars or Arrow data frame that has the model's columns, in any order.
        """
        return np.array(self.classes, object)[self.predict_log_proba(frame).argmax(1)]

    def predict_proba(self, frame: IntoDataFrame) -> Float[np.ndarray, "n k"]:
        """The probability of each of `classes`, for each row.

        Arguments:

        - `frame`: a pandas, Polars or Arrow data frame that has the model's columns, in any order.
        """
        return np.exp(self.predict_log_proba(frame))

    def predict_log_proba(self, frame: IntoDataFrame) -> Float[np.ndarray, "n k"]:
        """Log-probabilities, exact where the probabilities themselves underflow.

        Arguments:

        - `frame`: a pandas, Polars or Arrow data frame that has the model's columns, in any order.
        """
        from jgen._tables.frames import read_frame

        spelling = self.encoder.spelling(USUAL_MISSING if self.missing is None else self.missing)
        batch = read_frame(frame, self.encoder.read_as, spelling)
        for name, count in self.encoder.unseen(batch).items():
            if 2 * count > num_rows(batch):
                message = f"Most cells of {name!r} hold levels that the model never saw, which count as missing."
                warnings.warn(f"{message} Was it read with another type?", stacklevel=3)
        return np.concatenate([np.empty((0, len(self.classes))), *(found for _, found in self.pieces(batch, 0))])

    def pieces(self, batch: Batch, first_row: int) -> Iterator[tuple[Batch, Float[np.ndarray, "n k"]]]:
        """Consecutive parts of a batch, each with log-probabilities of a bounded size."""
        for rows in piece_rows(num_rows(batch), len(self.classes)):
            piece = {name: cells[rows] for name, cells in batch.items()}
            try:
                yield piece, self.log_probabilities(piece)
            except DataError as error:
                row = first_row + rows.start + error.place.get("row", 0)
                raise self.encoder.explain(error).reworded(row=row) from None

    def log_probabilities(self, piece: Batch) -> Float[np.ndarray, "n k"]:
        x = self.encoder.encode(piece) if self.design is None else self.design.matrix(self.encoder, piece)
        found = np.asarray(self.model.predict_log_proba(x))
        return with_prior(found, self.shares, self.prior) if self.options.prior else found

    @property
    def totals(self) -> Float[np.ndarray, " k"]:
        """The weight of each class in training."""
        return np.array(self.class_weights or self.class_rows, float)

    @property
    def shares(self) -> Float[np.ndarray, " k"]:
        return self.totals / self.totals.sum()

    @property
    def prior(self) -> Float[np.ndarray, " k"]:
        """The probability of each class before a row is seen: its share in training, unless `--prior` was given."""
        return class_prior(self.options.prior, self.classes, self.shares) if self.options.prior else self.shares

    @property
    def readings(self) -> dict[str, Reading]:
        used = {name: Reading(kind) for name, kind in self.encoder.columns.items()}
        return used | {name: Reading("ignore", reason) for name, reason in self.ignored.items()}

    def metadata(self) -> dict[str, Any]:
        """Everything but `model`, as JSON."""
        columns: list[dict[str, Any]] = [{"name": name, "kind": kind} for name, kind in self.encoder.kinds.items()]
        for column in columns:
            if (name := column["name"]) in self.encoder.vocabularies:
                column["values"] = list(self.encoder.vocabularies[name])
            if name in self.encoder.few_values:
                column["few_values"] = list(self.encoder.few_values[name].items())
            if name in self.encoder.units:
                column["unit"] = self.encoder.units[name]
            if name in self.encoder.dates:
                column["date_order"] = self.encoder.dates[name]
        return {
            "recipe": asdict(self.options),
            "label": self.label,
            "classes": self.classes,
            "class_rows": self.class_rows,
            "columns": columns,
            "ignored": self.ignored,
            "missing": self.missing,
            "design": self.design and asdict(self.design),
            "imputed": self.imputed,
            "weights": self.weights,
            "class_weights": self.class_weights,
            "gaps": self.gaps,
            "decimal": self.encoder.decimal,
            "text_version": self.encoder.text_version,
        }

    @staticmethod
    def restore(model: Any, record: dict[str, Any]) -> "TableClassifier":
        options, columns = ModelOptions(**record["recipe"]), record["columns"]
        kinds = {column["name"]: column["kind"] for column in columns}
        encoder = Encoder(
            kinds,
            {column["name"]: numbered(column["values"]) for column in columns if "values" in column},
            {},
            options.order,
            {column["name"]: dict(column["few_values"]) for column in columns if "few_values" in column},
            {column["name"]: column["unit"] for column in columns if "unit" in column},
            record.get("decimal", ""),
            record.get("text_version", 1),
            {column["name"]: column["date_order"] for column in columns if "date_order" in column},
        ).trimmed()
        if encoder.text_version not in get_args(TextVersion):
            raise ValueError("it splits text by rules that this jgen does not know")
        if not set(kinds.values()) <= set(get_args(Kind)) or len(record["classes"]) != model.num_classes:
            raise ValueError("its columns or classes do not match its model")
        return TableClassifier(
            model,
            options,
            encoder,
            record["label"],
            tuple(record["classes"]),
            tuple(record["class_rows"]),
            record["ignored"],
            None if record["missing"] is None else tuple(record["missing"]),
            record["design"] and Design(**record["design"]),
            record["imputed"],
            record.get("weights"),
            tuple(record.get("class_weights") or ()) or None,
            record.get("gaps"),
        )


def piece_rows(rows: int, num_classes: int) -> list[slice]:
    """Runs of rows whose probabilities take bounded memory."""
    size = _MOST_OUTPUT_CELLS // num_classes
    return [slice(start, start + size) for start in range(0, rows, size)]
