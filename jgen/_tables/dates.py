"""Dates and times that are written as text."""

import contextlib
import functools
import re
from collections.abc import Collection
from datetime import UTC, date, datetime, time
from typing import Literal

# The order of day, month and year where all three are numbers. With "" nothing has settled it.
DateOrder = Literal["dmy", "mdy", "ymd", ""]
ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_CLOCK = re.compile(
    r"(?:T|,? +|, ?| at )(\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp]\.?[Mm]\.?)?"
    r"(?: ?(?:Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?))?)$"
)
_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/.年년] ?(\d\d?)[-/.月월] ?(\d\d?)[.日일]?|(\d\d)(\d\d))")
# With points, short fields would take in version numbers.
_THREE_NUMBERS = re.compile(r"(?!.*\b\d\..*\.\d\d$)(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)\.?")
_NAMED_MONTH = re.compile(r"(?i)(?=.*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))\D{0,24}\d{1,4}\D{1,14}\d{1,4}")
_LONGEST = 80
_TWO_NUMBERS = re.compile(r"\d\D+\d")
# A fixed pivot, so that a file means the same in any year.
_FIRST_SHORT_YEAR = 1940


def iso_moment(text: str) -> datetime | None:
    """In UTC, if it has a zone."""
    if _ISO.fullmatch(text):
        with contextlib.suppress(ValueError, OverflowError):
            found = datetime.fromisoformat(text.replace(" UTC", "Z"))
            return found.astimezone(UTC) if found.tzinfo else found
    return None


def moment(text: str, order: DateOrder = "") -> datetime | None:
    """Without a zone, and in UTC if it had one. None unless `text` is a date that `order` leaves in no doubt."""
    if (found := iso_moment(text)) is None:
        day_text, clock_text = _split(text)
        if (day := _day(day_text, order)) is None or (clock := _clock(clock_text)) is None:
            return None
        found = datetime.combine(day, clock)
    return found.astimezone(UTC).replace(tzinfo=None) if found.tzinfo else found


def is_date(text: str) -> bool:
    """In any order."""
    return any(moment(text, order) for order in ORDERS)


def is_ambiguous(text: str) -> bool:
    return moment(text) is None and is_date(text)


def order_of(texts: Collection[str]) -> DateOrder:
    """The order in which the most of `texts` are dates, if just one is. Points mean that the day is first."""
    days = {_split(text)[0] for text in texts if not _ISO.match(text)}
    if not (matches := list(filter(None, map(_THREE_NUMBERS.fullmatch, days)))):
        return ""
    # 17/04/23 could be in 2017, but years vary less than days.
    year_may_lead = len({match[1] for match in matches}) < len({match[4] for match in matches})
    orders = ORDERS if year_may_lead else ORDERS[:2]
    valid = {order: sum(_day(match[0], order) is not None for match in matches) for order in orders}
    best = [order for order in orders if valid[order] == max(valid.values())]
    return best[0] if len(best) == 1 or matches[0][2] == "." else ""


def clear_dates(texts: Collection[str]) -> dict[str, datetime]:
    """Those of `texts` that are dates, though not in ISO's form, and in no doubt about day and month."""
    written = [text for text in texts if _TWO_NUMBERS.search(text, 0, _LONGEST) and not _ISO.fullmatch(text)]
    order = order_of(written)
    return {text: found for text in written if (found := moment(text, order))}


def _split(text: str) -> tuple[str, str]:
    text = " ".join(text.split()) if len(text) <= _LONGEST else ""
    clock = _CLOCK.search(text)
    return (text[: clock.start()], clock[1]) if clock else (text, "")


@functools.lru_cache(2**16)
def _day(text: str, order: DateOrder) -> date | None:
    with contextlib.suppress(ValueError, OverflowError):
        if match := _YEAR_FIRST.fullmatch(text):
            return date(*map(int, filter(None, match.groups())))
        if match := _THREE_NUMBERS.fullmatch(text):
            if not order:
                readings = {_day(text, each) for each in ORDERS} - {None}
                return readings.pop() if len(readings) == 1 else None
            fields = dict(zip(order, match.group(1, 3, 4), strict=True))
            return date(_year(fields["y"]), int(fields["m"]), int(fields["d"]))
        if _NAMED_MONTH.fullmatch(text):
            # A field that the text lacks would come from the default.
            first, second = (_parsed(text, datetime(n, n, n)).date() for n in (1, 3))
            if first == second:
                return first if re.search(r"\d{4}", text) else first.replace(_year(f"{first.year % 100}"))
    return None


@functools.lru_cache(2**17)
def _clock(text: str) -> time | None:
    with contextlib.suppress(ValueError, OverflowError):
        return _parsed(text, datetime(2000, 1, 1)).timetz() if text else time()
    return None


def _parsed(text: str, default: datetime) -> datetime:
    import dateutil.parser

    return dateutil.parser.parse(text, default=default, tzinfos=lambda _, offset: offset)


def _year(digits: str) -> int:
    return int(digits) if len(digits) > 2 else _FIRST_SHORT_YEAR + (int(digits) - _FIRST_SHORT_YEAR) % 100
