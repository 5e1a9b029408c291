"""Numbers as people write them: with either decimal mark, thousands set apart, and a currency or unit."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import regex

# With "" nothing names the mark, and a point is assumed. With "?" not even that is safe.
DecimalMark = Literal[".", ",", "", "?"]

PLAIN_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
ZERO_PADDED = re.compile(r"0\d+")

_CURRENCY = regex.compile(
    r"[A-Z]{0,2}\p{Sc}|Rs\.?|Rp|kr\.?|zł|Kč|元|円|원"
    r"|USD|EUR|GBP|JPY|CNY|RMB|INR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RON|RUB|UAH|TRY|ILS|AED|SAR|EGP|ZAR|NGN|KES"
    r"|BRL|MXN|ARS|CLP|COP|KRW|HKD|SGD|TWD|THB|IDR|MYR|PHP|VND|PKR|BDT"
)
_SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "KRW": "₩"}
_POINT_CURRENCIES = ("$", "£", "¥", "₹", "₩")
_MULTIPLES = ("%", "‰", "k", "K", "M", "B", "mn", "bn")
_NUMERAL = regex.compile(
    rf"(?:(?P<sign>[-+(]) ?)?(?:(?P<before>{_CURRENCY.pattern}|%) ?)?(?:(?P<sign>[-+(]) ?)?"
    r"(?P<digits>\d+(?:[.,' ]\d+)*\.?|[.,]\d+)(?P<exponent>[eE][+-]?\d+)?(?P<end>(?<=[.,]\d+)-)?"
    rf"(?: ?(?P<after>{_CURRENCY.pattern}|[%‰]|(?![aApP][mM]$)[°\p{{L}}][\p{{L}}\p{{M}}/°·]{{0,11}}[23²³]?\.?))?"
    r"(?: ?(?P<end>\)))?"
)
# How a spreadsheet's accounting format shows zero.
_DASH_FOR_ZERO = regex.compile(r"(?<=^\p{Sc} ?)-$|^-(?= ?\p{Sc}$)")
_WITH_POINT = re.compile(r"(\d*|(?!0)\d{1,3}([,' ])\d{3}(\2\d{3})*|(?!0)\d\d?(,\d\d)+,\d{3})(\.\d*)?")
_USUAL_SIGNS = str.maketrans("−–－’٫٬．，％٪＄￥", "---'.'.,%%$¥", "\u200e\u200f\u061c")
_SWAP_MARKS = str.maketrans(",.", ".,")
_MOST_EXAMINED = 1000


class Numeral(NamedTuple):
    """`values` holds the number under each decimal mark that its `digits` allow."""

    digits: str
    values: dict[str, float]
    unit: str

    @property
    def ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1

    def value(self, decimal: DecimalMark) -> float:
        """Infinity if the mark does not suit the digits, or must be known and is not."""
        if decimal in ("", "?") and self.ambiguous:
            usual = self.unit in _POINT_CURRENCIES or not ("," in self.digits or is_currency(self.unit))
            if decimal == "?" or not usual:
                return math.inf
        return self.values.get("," if decimal == "," else ".", math.inf)


def parse(text: str) -> Numeral | None:
    match = _NUMERAL.fullmatch(_DASH_FOR_ZERO.sub("0", " ".join(text.translate(_USUAL_SIGNS).split())))
    if match is None:
        return None
    signs = "".join(match.captures("sign") + match.captures("end"))
    spellings = {".": match["digits"], ",": match["digits"].translate(_SWAP_MARKS)}
    values = {
        mark: float("-" * (signs not in ("", "+")) + re.sub("[,' ]", "", digits) + (match["exponent"] or ""))
        for mark, digits in spellings.items()
        if _WITH_POINT.fullmatch(digits)
    }
    unit = " ".join(map(_unit, filter(None, match.group("before", "after"))))
    return Numeral(match["digits"], values, unit) if values and signs in ("", "+", "-", "()") else None


def read_number(text: str, decimal: DecimalMark, unit: str) -> float:
    """Infinity unless `text` is a number in `unit`. Only money and zero may leave the unit out."""
    if not unit and decimal in ("", ".") and PLAIN_NUMBER.fullmatch(text):
        return float(text)
    if (numeral := parse(text)) is None:
        return math.inf
    value = numeral.value(decimal)
    return value if numeral.unit == unit or (not numeral.unit and (is_currency(unit) or value == 0)) else math.inf


def decimal_marks(columns: Iterable[Sequence[str]]) -> set[str]:
    """The marks that some column of numbers uses in a way that allows no other reading."""
    marks = set()
    for texts in (texts[:_MOST_EXAMINED] for texts in columns):
        # Parsing is slow, and numbers with no comma can show nothing new once the point is known.
        if not re.search(r",\d|\.\d+\.\d" if "." in marks else r"[.,٫．，]\d", " ".join(texts)):
            continue
        numerals = list(filter(None, map(parse, texts)))
        for mark in ".,":
            readable = [numeral for numeral in numerals if mark in numeral.values]
            clear = any(len(numeral.values) == 1 and numeral.digits[-1] != "." for numeral in readable)
            if clear and 2 * len(readable) > len(texts):
                marks.add(mark)
    return marks


def unit_of(texts: Sequence[str]) -> str | None:
    """The unit of most of these numbers, or any currency among bare ones. None if no number tells."""
    texts = texts[:_MOST_EXAMINED]
    if all(map(PLAIN_NUMBER.fullmatch, texts)):
        return "" if any(map(float, texts)) else None
    units = Counter(numeral.unit for numeral in filter(None, map(parse, texts)) if numeral.unit or numeral.value("."))
    if any(map(is_currency, units)):
        del units[""]
    return units.most_common(1)[0][0] if units else None


def is_currency(unit: str) -> bool:
    return bool(_CURRENCY.fullmatch(unit))


def comparable(unit: str, other: str) -> bool:
    """Bare numbers pass for those of any unit but a multiple: 0.5 may be 0.5% or 50%."""
    return unit == other or not ((unit and other) or (unit or other).split()[-1] in _MULTIPLES)


def in_unit(unit: str) -> str:
    return f"in {unit!r}" if unit else "without a unit"


def _unit(text: str) -> str:
    """One spelling for a currency's code and its symbol, and for a word and its plural."""
    text = text.removesuffix(".")
    return _SYMBOLS.get(text, re.sub(r"(?<=\w[a-rtv-z])s$", "", text))
