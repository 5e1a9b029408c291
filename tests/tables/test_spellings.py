"""Numbers, levels and words keep their meaning however they are written."""

import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest

from jgen import DataError
from jgen._tables.encoder import Encoder
from jgen._tables.frames import read_frame, type_frame
from jgen._tables.levels import look_alikes
from jgen._tables.words import words


def fitted(cells, kind=None):
    frame = pd.DataFrame({"x": cells})
    encoder = Encoder.of(type_frame(frame, kind and {"x": kind}))
    return encoder.extended(read(encoder, frame))


def read(encoder, frame):
    return read_frame(frame, encoder.read_as, encoder.spelling())


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$2,666.35", "$ 2,666.35 ", "-$5", "($7.50)", "$ -", "12"], [2666.35, 2666.35, -5, -7.5, 0, 12]),
        (["$1,250", "$900"], [1250, 900]),
        (["26.7%", "5 %", "0", "-"], [26.7, 5, 0, np.nan]),
        (["3,750.0", "1,250", "12.5-"], [3750, 1250, -12.5]),
        (["1.234,5", "1.250", "0,5"], [1234.5, 1250, 0.5]),
        (["1 234,5", "1\u202f250"], [1234.5, 1250]),
        (["1’234.5", "12"], [1234.5, 12]),
        (["2666 EUR", "15 €"], [2666, 15]),
        (["USD 2666.35", "USD 7"], [2666.35, 7]),
        (["₹2666", "₹1,23,456"], [2666, 123456]),
        (["27 kg", "3kg", "1e2 kg"], [27, 3, 100]),
        (["1 year", "2 years", "30 years"], [1, 2, 30]),
        (["−3.5 °C", "4 °C", "5 °C"], [-3.5, 4, 5]),
        (["١٢٫٥", "３", "४२"], [12.5, 3, 42]),
    ],
)
def test_numbers_as_people_write_them(cells, numbers):
    np.testing.assert_array_equal(read(fitted(cells), pd.DataFrame({"x": cells}))["x"], numbers)


@pytest.mark.parametrize(
    ("training", "query", "number"),
    [(["1.234,5"], "1.250", 1250), (["1,234.5"], "1,250", 1250), (["$5"], 7, 7), ([0, 1], "TRUE", 1)],
)
def test_a_query_is_read_as_the_training_rows_were(training, query, number):
    assert read(fitted(training), pd.DataFrame({"x": [query]}))["x"].tolist() == [number]


@pytest.mark.parametrize(
    ("training", "query", "message"),
    [
        (["26.7%"], 0.267, "is without a unit, but it was in '%'"),
        ([0.267], "26.7%", "is in '%', but it was without a unit"),
        (["2.5 kg"], "60 lb", "is in 'lb', but it was in 'kg'"),
        (["1.5k"], 1500, "is without a unit"),
        ([5], "1,250", "unclear what marks decimals"),
    ],
)
def test_a_query_that_may_be_on_another_scale_is_refused(training, query, message):
    with pytest.raises(DataError, match=message):
        read(fitted(training), pd.DataFrame({"x": [query]}))


DAYS = pd.to_datetime(["2023-04-06", "2023-04-17"])


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("levels", "query"),
    [
        ([-1, 1], ["-1.0", "+1"]),
        (["-1.00", "1e+05"], [-1, 100_000]),
        (["0.10", "2.50"], np.array([0.1, 2.5], np.float32)),
        (["1,5", "2,0"], [1.5, 2]),
        (["FALSE", "TRUE"], [False, True]),
        ([False, True], [0, 1]),
        (["007", "7"], ["007", "7.0"]),
        (["3.1", "3.10"], ["3.1", "3.10"]),
        (["New York", "São Paulo"], ["New\u00a0York ", "Sa\u0303o Paulo\0"]),
        (["2023-04-06", "2023-04-17"], DAYS.to_numpy()),
        (["06/04/2023", "17/04/2023"], DAYS.to_numpy()),
        (["06 Apr 2023", "17 Apr 2023"], ["4/6/2023", "4/17/2023"]),
        (DAYS.tz_localize("UTC"), ["2023-04-06T02:00+02:00", "2023-04-17T00:00:00Z"]),
    ],
)
def test_a_level_is_found_in_another_spelling(library, levels, query):
    encoder = fitted(levels, "category")
    assert encoder.codes(read(encoder, library.DataFrame({"x": query})), "x").tolist() == [0, 1]


@pytest.mark.parametrize(
    ("levels", "query"),
    [(["007"], "7"), (["1E3"], "1000"), (["2023-04-06", "2023-06-04"], "04/06/2023"), ([2**53], str(2**53 + 1))],
)
def test_another_value_stays_unseen(levels, query):
    encoder = fitted(levels, "category")
    assert encoder.unseen(read(encoder, pd.DataFrame({"x": [query]}))) == {"x": 1}


def test_spellings_in_one_column_are_one_level():
    assert list(fitted(["-1.0", "-1", "True", "TRUE", "1"], "category").vocabularies["x"]) == ["-1", "1", "TRUE"]


def test_look_alikes():
    values = ["LEEDS", "Leeds", "Adelie", "Adelie.", "new-york", "New York", "A+", "A-", "1-2", "12", "-1", "1"]
    assert look_alikes(values) == [["LEEDS", "Leeds"], ["Adelie", "Adelie."], ["new-york", "New York"]]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("खाना अच्छा था।", "खाना अच्छा था"),
        ("உணவு நன்றாக இருந்தது", "உணவு நன்றாக இருந்தது"),
        ("كَانَ الطعام جيدًا", "كَانَ الطعام جيدًا"),
        ("می\u200cخواهم ﻛﺘﺎﺏ", "میخواهم كتاب"),
        ("음식이 안 좋았다", "음식이 안 좋았다"),
        ("这菜很好吃，赞！", "这菜 菜很 很好 好吃 赞"),
        ("iPhone很好", "iphone 很好"),
        ("ﾗｰﾒﾝが好き", "ラー ーメ メン ンが が好 好き"),
        ("อร่อย", "อร่ ร่อ อย"),
        ("İyi, a Café: co\u00adop ＯＫ", "iyi café coop ok"),
    ],
)
def test_words_in_every_script(text, expected, form):
    assert words(unicodedata.normalize(form, text)) == expected.split()
