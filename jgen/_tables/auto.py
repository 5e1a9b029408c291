"""Fitting `fit_auto` to a table: its columns as parts, and its batches as a stream."""

from collections.abc import Iterable

from jgen._auto.fit import fit_auto, fit_auto_stream
from jgen._auto.parts import Kind
from jgen._calibration.model import CalibratedClassifier
from jgen._numerics.errors import DataError
from jgen._tables.cells import Batch
from jgen._tables.encoder import Encoder
from jgen._tables.running import Running
from jgen._tables.spool import Spool

_KINDS: dict[str, Kind] = {
    "number": "numbers",
    "count": "counts",
    "category": "categories",
    "text": "counts",
    "sequence": "sequences",
    "tokens": "sequences",
}


def auto_kinds(encoder: Encoder) -> dict[str, Kind]:
    """The `kinds` of `fit_auto`, for what a `settled` encoder encodes."""
    return {part: _KINDS[encoder.kinds[names[0]]] for part, names in encoder.parts.items()}


def fit_experts(running: Running, rows: Iterable[Batch], label: str) -> CalibratedClassifier:
    """One pass settles the vocabularies of `running`, and keeps the rows on disk for the passes of the fit."""
    kept = Spool[Batch]()
    for batch in rows:
        running.learn(batch, label)
        kept.append(batch)
    if not len(kept):
        raise DataError("There are no rows to fit.")
    running.finish()
    kinds, size, seed = auto_kinds(running.encoder), len(running.classes), running.options.seed
    with running.explaining():
        if len(kept) == 1:
            x, y, weights = running.encoded(next(iter(kept)), label)
            return fit_auto(x, y, kinds=kinds, weights=weights, num_classes=size, seed=seed)
        return fit_auto_stream(
            lambda: (running.encoded(batch, label) for batch in kept), num_classes=size, kinds=kinds, seed=seed
        )
