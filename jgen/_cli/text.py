"""Users' text, made safe for a terminal."""

import sys
import unicodedata
from collections.abc import Sequence


def printable(text: str) -> str:
    """With control characters escaped, so that none can move the cursor, recolour or reorder the output."""
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else repr(c)[1:-1] for c in text)


def shortened(text: str, width: int = 40) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join([*map(shortened, names[:most]), *["…"] * (len(names) > most)])


def note(text: str) -> None:
    print(f"Note: {printable(text)}", file=sys.stderr)


def line(text: str, gap: bool = False) -> None:
    print("\n" * gap + printable(text))
