"""Matching columns by name."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from jgen._numerics.errors import DataError

# NUL padding, the zero-width space, marks of direction, and the byte-order mark.
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\u200e\u200f\ufeff"))


def tidied(text: str) -> str:
    """Without what no reader sees: how an accent is encoded, and which spaces or line breaks part the words."""
    return " ".join(unicodedata.normalize("NFC", text.translate(_INVISIBLE)).split())


def folded(text: str) -> str:
    """`tidied`, and without letter case."""
    return tidied(text).casefold()


def spelled_as(wanted: Collection[str], names: Sequence[str]) -> list[str]:
    """`names`, with each that looks just like one of `wanted` replaced by it.

    Letter case counts only where it tells two names apart.
    """
    exact, names = set(wanted), list(names)
    absent = {tidied(name): name for name in exact.difference(names)}
    names = [name if name in exact or not absent else absent.pop(tidied(name), name) for name in names]
    if not absent:
        return names
    ours, theirs = by_folded(exact.difference(names)), by_folded(name for name in names if name not in exact)
    renamed = {name: ours[key] for key, name in theirs.items() if key in ours}
    return [renamed.get(name, name) for name in names]


def by_folded(texts: Iterable[str]) -> dict[str, str]:
    """Each text under its `folded` form, unless another has the same."""
    keys = [(folded(text), text) for text in texts]
    counts = Counter(key for key, _ in keys)
    return {key: text for key, text in keys if counts[key] == 1}


def require_columns(wanted: Collection[str], names: Collection[str], owner: str) -> None:
    for name in wanted:
        if name not in names:
            by_lower_case = {other.lower(): other for other in names if other not in wanted}
            close = difflib.get_close_matches(name.lower(), list(by_lower_case), 1, 0.75)
            listed = ", ".join(f"{other!r:.40}" for other in list(names)[:12]) + (", …" if len(names) > 12 else "")
            hint = f"Did you mean {by_lower_case[close[0]]!r}? " if close else ""
            place = {"column": repr(name), "owner": owner, "hint": hint, "names": listed}
            raise DataError("There is no column {column} in {owner}. {hint}Its columns are {names}.", place)
