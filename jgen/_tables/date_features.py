"""A column of dates as columns that a model can use: the time in years, and the month, weekday and hour."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np

from jgen._tables.cells import Batch, Cells, Coded, Kind

_MONTHS = "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"
_WEEKDAYS = "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"
# Numbered, so that they sort as a calendar does.
_LEVELS = {
    "month": [f"{number:02} {name}" for number, name in enumerate(_MONTHS, 1)],
    "weekday": [f"{number} {name}" for number, name in enumerate(_WEEKDAYS, 1)],
    "hour": [f"{hour:02}h" for hour in range(24)],
}
_EPOCH, _YEAR = datetime(1970, 1, 1), timedelta(365.2425)


def feature_kinds(name: str) -> dict[str, Kind]:
    """The time keeps the column's name."""
    return {name: "number", **dict.fromkeys((f"{name} ({field})" for field in _LEVELS), "category")}


def features(name: str, cells: Coded, moments: Sequence[datetime | None]) -> Batch:
    """`moments` has an entry for each of the values of `cells`."""
    years = [np.nan if when is None else _EPOCH.year + (when - _EPOCH) / _YEAR for when in moments]
    fields = [(-1, -1, -1) if when is None else (when.month - 1, when.weekday(), when.hour) for when in moments]
    codes = np.array([*fields, (-1, -1, -1)], np.int32).T[:, cells.codes]
    columns: list[Cells] = [cells.looked_up(years, np.nan, float), *map(Coded, _LEVELS.values(), codes)]
    return dict(zip(feature_kinds(name), columns, strict=True))
