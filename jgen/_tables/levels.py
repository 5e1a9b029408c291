"""Recognising a level or label, however a program has spelled it.

Some spellings are always the same value: `1` and `1.0`, `TRUE` and `true`, one moment in two zones. Others are
only probably so: `2.50` and `2.5`, `true` and `1`. Those match, unless one table uses both, as it may for
versions 3.1 and 3.10.
"""

import functools
import re
import unicodedata
from collections.abc import Collection, Iterable
from decimal import Decimal

import numpy as np
import regex

from jgen._tables.dates import clear_dates, iso_moment
from jgen._tables.names import by_folded, folded, tidied

TRUTH_VALUES = {"false": 0, "true": 1}

# A leading zero or an exponent without its sign makes a code, such as 007 or the well 1E3.
_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,99}|(?=\.))(\.[0-9]+)?([eE][+-][0-9]{1,3})?")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,([0-9]{1,2}|[0-9]{4,})")
_WHOLE_MINUTE = re.compile(r"\d\d:\d\d:00")
_SLIPS = regex.compile(r"(?<=\p{L})[ _-]+(?=\p{L})|[.,;:]+$|^[\"'*]+|[\"'*]+$|\p{Cf}")


@functools.lru_cache(2**17)
def canonical(text: str) -> str:
    """What all the spellings that are surely one value have in common."""
    text = tidied(text)
    if text.lower() in TRUTH_VALUES:
        return text.lower()
    if _NUMBER.fullmatch(signed := text.replace("−", "-")):
        number = Decimal(signed)
        return str(int(number)) if number == int(number) else format(number, "f")
    moment = iso_moment(text)
    return text if moment is None else moment.isoformat()


def matches(values: Collection[str], known: Collection[str]) -> dict[str, str]:
    """The spelling in `known` of each of `values` that it holds."""
    found = {value: value for value in values if value in known}
    for keys_of in _sure_keys, _likely_keys:
        if len(found) == len(values) or not known:
            break
        spellings = {key: text for text, key in reversed(keys_of(known).items())}
        found = {value: spellings[key] for value, key in keys_of(values).items() if key in spellings} | found
    return found


def recognised(values: Collection[str], known: Collection[str]) -> dict[str, str]:
    """`matches`, for the rows of a fitted model. Letter case counts only where it tells two of `known` apart."""
    found = matches(values, known)
    others = [value for value in values if value not in found]
    return found | {
        value: text for value, text in zip(others, in_known_case(others, known), strict=True) if text != value
    }


def in_known_case(values: Collection[str], known: Collection[str]) -> list[str]:
    """`values`, with each that differs from just one of `known` in letter case replaced by it."""
    spellings = by_folded(known) if values else {}
    return [spellings.get(folded(value), value) for value in values] if spellings else list(values)


def unified(values: Collection[str], known: Collection[str]) -> dict[str, str]:
    """The spelling of each of `values` when they are added to `known`: a known one, or else the shortest."""
    found = matches(values, known)
    chosen = {canonical(value): match for value, match in found.items() if canonical(match) == canonical(value)}
    taken = set(chosen.values())
    for value in sorted(values, key=lambda text: (len(text), text)):
        if canonical(value) not in chosen:
            match = found.get(value, value)
            chosen[canonical(value)] = value if match in taken else match
            taken.add(match)
    return {value: value if value in known else chosen[canonical(value)] for value in values}


def renamed_for(known: Collection[str], values: Collection[str]) -> list[str]:
    """`values` as `known` spells them, but as distinct as they were."""
    spellings, taken = unified(values, known), set(values)
    renamed = []
    for value in values:
        renamed.append(value if spellings[value] in taken else spellings[value])
        taken.add(renamed[-1])
    return renamed


def look_alikes(values: Iterable[str]) -> list[list[str]]:
    """Groups of values that differ only in case, spacing, a stray mark or trailing zeros."""
    groups: dict[str, list[str]] = {}
    for text in values:
        groups.setdefault(_without_slips(text), []).append(text)
    return [group for group in groups.values() if len(group) > 1]


@functools.lru_cache(2**17)
def _without_slips(text: str) -> str:
    return _likely(_SLIPS.sub("", unicodedata.normalize("NFKC", text).casefold()))


def _sure_keys(texts: Collection[str]) -> dict[str, str]:
    return {text: canonical(text) for text in texts}


def _likely_keys(texts: Collection[str]) -> dict[str, str]:
    return {text: _likely(text) for text in texts} | {text: day.isoformat() for text, day in clear_dates(texts).items()}


@functools.lru_cache(2**17)
def _likely(text: str) -> str:
    text = canonical(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    if text in TRUTH_VALUES:
        return str(TRUTH_VALUES[text])
    if "." in text and _NUMBER.fullmatch(text):
        number = float(text)
        # A float32 that was widened trails digits that nobody wrote.
        widened = abs(number) < 2**24 and float(np.float32(number)) == number
        return str(float(str(np.float32(number))) if widened else number)
    return text[:-3] if _WHOLE_MINUTE.fullmatch(text) else text.removesuffix("+00:00")
