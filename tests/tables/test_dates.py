"""Dates are one kind of column, whatever their spelling."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from jgen import DataError
from jgen._tables import readers
from jgen._tables.data import TableFiles
from jgen._tables.encoder import Encoder
from jgen._tables.frames import read_frame, type_frame
from jgen._tables.kinds import Reading

DAYS = pd.Series(pd.to_datetime(["2023-04-06", "2023-04-17", "1965-12-01", None]))
TIMES = DAYS + pd.to_timedelta(["16:28:00", "00:05:00", "12:00:00", "0s"])


def check(batch, expected):
    years = 1970 + (expected - pd.Timestamp("1970")) / pd.Timedelta(days=365.2425)
    np.testing.assert_allclose(batch["x"], years, rtol=1e-13)
    for field, form in ("month", "%m %b"), ("weekday", "%u %a"), ("hour", "%Hh"):
        cells = batch[f"x ({field})"]
        assert cells.looked_up(cells.values, "", object).tolist() == expected.dt.strftime(form).fillna("").tolist()


def read(frame):
    encoder = Encoder.of(type_frame(frame))
    assert encoder.columns == {"x": "date"}
    return read_frame(frame, encoder.read_as, encoder.spelling())


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%d %b %Y",
        "%B %d, %Y",
        "%a, %d %b %Y",
        "%d-%b-%y",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%m/%d/%y",
        "%d.%m.%y",
        "%Y/%m/%d",
        "%Y年%m月%d日",
    ],
)
def test_a_day_in_any_spelling(form):
    check(read(pd.DataFrame({"x": DAYS.dt.strftime(form)})), DAYS)


@pytest.mark.parametrize("form", ["%m/%d/%Y %I:%M %p", "%d.%m.%Y, %H:%M:%S", "%Y-%m-%dT%H:%MZ", "%d %b %Y %H:%M GMT"])
def test_a_time_in_any_spelling(form):
    check(read(pd.DataFrame({"x": TIMES.dt.strftime(form)})), TIMES)


def test_typed_dates_and_zones():
    zoned = TIMES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    for column in TIMES, zoned, zoned.dt.strftime("%d %b %Y %H:%M %z"):
        check(read(pd.DataFrame({"x": column})), TIMES)
    check(read(pl.from_pandas(pd.DataFrame({"x": DAYS})).cast(pl.Date)), DAYS)


@pytest.mark.parametrize("cells", [["1.2.10", "1.3.11"], ["May 5", "June 7"], ["12-34-56", "20-45-77"], ["3 of 4"]])
def test_what_only_resembles_a_date(cells):
    assert type_frame(pd.DataFrame({"x": cells * 10}))["x"].kind == "category"


@pytest.mark.parametrize("cells", [["04/06/2023", "05/06/2023"], ["23-04-06", "23-04-17"]])
def test_a_frame_of_ambiguous_dates_is_not_guessed(cells):
    frame = pd.DataFrame({"x": cells})
    assert f"could be swapped in {cells[0]!r}" in type_frame(frame)["x"].reason
    with pytest.raises(DataError, match=r"could be swapped.*Convert the column to dates"):
        read_frame(frame, {"x": "date"})


def test_a_query_follows_the_order_of_the_training_rows_unless_it_shows_another():
    spelling = Encoder.of({"x": Reading("date", date_order="dmy")}).spelling()
    check(read_frame(pd.DataFrame({"x": ["06/04/2023"]}), {"x": "date"}, spelling), DAYS[:1])
    check(read_frame(pd.DataFrame({"x": ["04/06/2023", "04/17/2023"]}), {"x": "date"}, spelling), DAYS[:2])


def first_batch(path, text, **options):
    path.write_text(text)
    data = TableFiles([str(path)], ["y"], **options)
    encoder = Encoder.of(data.readings("y", {}))
    return next(data.batches(encoder.read_as, "y", encoder.spelling()))


def test_later_rows_another_column_or_an_option_settle_the_order(tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "_MOST_BATCH_ROWS", 1)
    path = tmp_path / "a.csv"
    check(first_batch(path, "x,y\n06/04/2023,a\n17/04/2023,a\n"), DAYS[:1])
    check(first_batch(path, "x,z,y\n04/06/2023,04/30/2023,a\n"), DAYS[:1])
    check(first_batch(path, "x,y\n23-04-06,a\n", date_order="YMD"), DAYS[:1])
    with pytest.raises(DataError, match=r"'06/04/2023' in row 1 of .*--date-order dmy"):
        first_batch(path, "x,y\n06/04/2023,a\n")


@pytest.mark.parametrize(("last", "message"), [("30/02/2023", "is not a date"), ("04/30/2023", "in the order dmy")])
def test_a_bad_date_is_named(tmp_path, last, message):
    with pytest.raises(DataError, match=f"'{last}' in row 10 .*{message}"):
        first_batch(tmp_path / "a.csv", "x,y\n" + "".join(f"2{i}/04/2023,a\n" for i in range(9)) + f"{last},a\n")
