"""Dates and times that are written as text."""

import contextlib
import re
from collections.abc import Collection
from datetime import UTC, datetime

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_YEAR = re.compile(r"\d{4}\W|.*\W\d{4}\b")
_DAYS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def iso_moment(text: str) -> datetime | None:
    """In UTC, if it has a zone."""
    if _ISO.fullmatch(text):
        with contextlib.suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text.replace(" UTC", "Z"))
            return moment.astimezone(UTC) if moment.tzinfo else moment
    return None


def clear_dates(texts: Collection[str]) -> dict[str, datetime]:
    """Those of `texts` that are dates, where the others that are written alike leave no doubt about day and month."""
    alike: dict[str, list[str]] = {}
    for text in filter(_YEAR.match, texts):
        if not _ISO.fullmatch(text):
            alike.setdefault(re.sub(r"\d{4}|(\w+)", lambda field: "." if field[1] else "y", text), []).append(text)
    readings = map(date_readings, alike.values())
    return {text: moment for ways in readings if len(ways) == 1 for text, moment in ways[0].items()}


def date_readings(texts: Collection[str]) -> list[dict[str, datetime]]:
    """Each way to read all of `texts` as dates in one layout. There are two if day and month could be swapped."""
    if not texts or not all(map(_YEAR.match, texts)):
        return []
    fields = {text: re.sub(r"[-/., ]+", " ", text) for text in texts}
    readings = []
    for layout in (day + time for day in _DAYS for time in _TIMES):
        with contextlib.suppress(ValueError):
            reading = {text: datetime.strptime(fields[text], layout) for text in texts}
            if reading not in readings:
                readings.append(reading)
    return readings
