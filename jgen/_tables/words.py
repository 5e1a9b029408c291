"""The words of a text, in any script."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import pairwise
from typing import Literal

import regex

# A model reads text by the rules that it was fitted with. Version 1 takes any run of letters and digits for a word.
TextVersion = Literal[1, 2]
TEXT_VERSION: TextVersion = 2

_ALPHANUMERIC = re.compile(r"\b\w\w+\b")
# Unicode's line-breaking classes tell the scripts that put no space between words.
_UNSPACED = r"[[\p{L}\p{M}]&&[\p{lb=SA}\p{lb=ID}\p{lb=CJ}\p{lb=NS}]]"
_SPACED = rf"[[\p{{L}}\p{{N}}_]--{_UNSPACED}]"
_RUN = regex.compile(rf"({_UNSPACED}[{_UNSPACED}\p{{M}}]*)|({_SPACED}[{_SPACED}\p{{M}}]+|\p{{Hangul}})", regex.V1)
_CHARACTER = regex.compile(r"\X")
# Joiners, soft hyphens and the like, but not the zero-width space. Also the dot that lower-casing İ leaves.
_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}--\u200b]|(?<=i)\u0307", regex.V1)
# Ligatures, Arabic presentation forms, and full-width and half-width letters.
_DISPLAY_FORMS = re.compile("[\ufb00-\ufdff\ufe70-\uffef]+")
_UNSPACED_LETTER = regex.compile(rf"[{_UNSPACED}--\p{{M}}]", regex.V1)
_CHANGED_SCRIPTS = regex.compile(rf"{_UNSPACED}|\p{{Indic_Syllabic_Category=Consonant}}", regex.V1)


def words(text: str, version: TextVersion = TEXT_VERSION) -> list[str]:
    """In lower case, and of two or more characters. A script without spaces gives each pair of neighbours.

    A lone character of such a script is a word too, unless it is a stray among the words of another.
    """
    if version == 1 or text.isascii():
        return _ALPHANUMERIC.findall(text.lower())
    text = _DISPLAY_FORMS.sub(lambda forms: unicodedata.normalize("NFKC", forms[0]), text)
    runs = _RUN.findall(unicodedata.normalize("NFC", _INVISIBLE.sub("", text.lower())))
    strays = sum(len(unspaced) for unspaced, _ in runs) < sum(bool(word) for _, word in runs)
    found: list[str] = []
    for unspaced, word in runs:
        pairs = list(map("".join, pairwise(_CHARACTER.findall(unspaced))))
        found += [word] if word else pairs if pairs or strays else [unspaced]
    return found


def count_words(text: str) -> int:
    """Roughly, to tell sentences from names. Without spaces, each pair of neighbours counts."""
    return max(len(text.split()), 0 if text.isascii() else len(_UNSPACED_LETTER.findall(text)) - 1)


def alike_in_all_versions(vocabulary: Iterable[str]) -> bool:
    """Whether these words are in scripts that version 1 splits as later versions do."""
    return not any(map(_CHANGED_SCRIPTS.search, vocabulary))
