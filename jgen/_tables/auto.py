"""The columns of a table as the parts that `fit_auto` takes."""

from jgen._tables.encoder import Encoder

_KINDS = {
    "number": "numbers",
    "count": "counts",
    "category": "categories",
    "text": "counts",
    "sequence": "sequences",
    "tokens": "sequences",
}


def auto_kinds(encoder: Encoder) -> dict[str, str]:
    """The `kinds` of `fit_auto`, for what a `settled` encoder encodes."""
    return {part: _KINDS[encoder.kinds[names[0]]] for part, names in encoder.parts.items()}
