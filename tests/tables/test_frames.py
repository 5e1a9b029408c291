"""Typing and encoding the columns of data frames."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jgen
from jgen._tables.cells import code_sequences
from jgen._tables.encoder import Encoder
from jgen._tables.frames import read_frame, type_frame
from jgen._tables.kinds import Reading

LIBRARIES = {
    "pandas": pd.DataFrame,
    "nullable pandas": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "polars": pl.DataFrame,
    "arrow": pa.table,
}
RANDOM = np.random.default_rng(0)


def words(alphabet, length):
    return ["".join(own) for own in RANDOM.choice(list(alphabet), (40, length))]


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("size", RANDOM.normal(size=40), "number"),
        ("grams", RANDOM.choice(100_000, 40, replace=False), "number"),
        ("size", ["1.5", "NA", " 2 ", "3e2"] * 10, "number"),
        ("price", [f"${i}.50" for i in range(40)], "number"),
        ("colour", ["red", "blue"] * 20, "category"),
        ("answer", ["I agree with this", "I do not agree"] * 20, "category"),
        ("zip", ["02134", "10001"] * 20, "category"),
        ("grade", pd.Categorical([1, 2] * 20), "category"),
        ("paid", [True, False] * 20, "category"),
        ("note", [f"it was number {i}" for i in range(40)], "text"),
        ("gene", words("ACGT", 30), "sequence"),
        ("path", [["home", "cart"], ["home"]] * 20, "tokens"),
        ("n", RANDOM.permutation(40), "ignore"),
        ("customerId", RANDOM.choice(100_000, 40, replace=False), "ignore"),
        ("ticket", [f"T-{i}" for i in range(40)], "ignore"),
        ("name", words("abcdefghijklmnopqrstuvwxyz", 8), "ignore"),
        ("age", ["07", *map(str, RANDOM.integers(18, 80, 39))], "number"),
        ("age", [f"{age:02}" for age in [*range(36), 7, 8, 9, 90]], "number"),
        ("income", ["050000", *map(str, RANDOM.integers(20_000, 200_000, 39))], "number"),
        ("branch", ["01", "02", "10", "11"] * 10, "category"),
        ("mass", [f"{i * 3} kg" for i in range(40)], "number"),
        ("drive", ["2WD", "4WD"] * 20, "category"),
        ("deck", ["1st", "2nd", "3rd", "4th"] * 10, "category"),
        ("tenure", ["1 year", "2 years", "3 years", "never"] * 10, "category"),
        ("Phone", RANDOM.integers(5_550_000, 5_559_999, 40), "ignore"),
        ("CustomerNo", RANDOM.choice(100_000, 40, replace=False), "ignore"),
        ("reach", RANDOM.integers(2 * 10**9, 10**10, 40), "ignore"),
        ("reach", [f"+44 20 7946 {i:04}" for i in range(40)], "ignore"),
        ("reach", [f"(555) 010-{i:04}" for i in range(40)], "ignore"),
        ("income", [f"{1000 + i * 7:,} 000".replace(",", " ") for i in range(40)], "number"),
        ("started", RANDOM.integers(16 * 10**8, 18 * 10**8, 40), "number"),
        ("number of visits", RANDOM.choice(1000, 40, replace=False), "number"),
        ("minutes on phone", RANDOM.choice(1000, 40, replace=False), "number"),
        ("who", [f"{name.title()}, Mr. Owen Harris" for name in words("abcdefgh", 6)], "ignore"),
        ("review", [f"{dish}很好吃" for dish in words("鱼肉面饭汤菜", 3)], "text"),
        ("review", [f"{dish}อร่อยมาก" for dish in words("กขคงจฉ", 3)], "text"),
        ("nothing", [None] * 40, "ignore"),
    ],
)
def test_kind_of_a_column(name, values, kind):
    assert type_frame(pd.DataFrame({name: values, "other": [0.5, 1.5] * 20}))[name].kind == kind


def test_names_are_sequences_where_nothing_else_is_left():
    readings = type_frame(pd.DataFrame({"id": range(40), "name": words("abcdefghijklmnopqrstuvwxyz", 8)}))
    assert [own.kind for own in readings.values()] == ["ignore", "sequence"]


def test_row_numbers_of_a_long_frame_are_left_out():
    assert type_frame(pd.DataFrame({"n": range(400_000), "x": [0.5, 1.5] * 200_000}))["n"].kind == "ignore"


@pytest.mark.parametrize("make", LIBRARIES.values(), ids=LIBRARIES)
def test_every_library_encodes_alike(make):
    kinds = {"size": "number", "year": "category", "paid": "category", "note": "text", "path": "tokens"}
    columns = {
        "size": [1.5, None, 3.0],
        "year": [2021, None, 2020],
        "paid": [True, False, None],
        "note": ["To be, or not to be", None, "a be"],
        "path": [["b", "a"], None, ["b"]],
    }
    frame = make(columns)
    empty = Encoder.of(type_frame(frame, kinds))
    batch = read_frame(frame, empty.kinds)
    encoder = empty.extended(batch)
    x = encoder.encode(batch)
    assert list(encoder.vocabularies["year"]) == ["2020", "2021"]
    assert list(encoder.vocabularies["note"]) == ["be", "not", "or", "to"]
    np.testing.assert_array_equal(x["numbers"], [[1.5], [np.nan], [3]])
    assert x["categories"].tolist() == [[1, 1], [-1, 0], [0, -1]]
    assert x["text note"].toarray().tolist() == [[2, 1, 1, 2], [0, 0, 0, 0], [1, 0, 0, 0]]
    assert x["tokens path"].tolist() == [[1, 0], [-1, -1], [1, -1]]


def test_one_long_sequence_pads_no_others():
    batch = {"x": code_sequences(["ab"] * 100 + ["ba" * 10_000])}
    x = Encoder.of({"x": Reading("sequence")}).extended(batch).encode(batch)["sequence x"]
    assert sum(map(len, x)) == 20_200
    assert x[-1][:3].tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("columns", "kinds", "message"),
    [
        ({"size": ["1", "big"]}, {"size": "number"}, "'size' holds 'big' in row 1"),
        ({"size": [1, np.inf]}, {"size": "number"}, "'size' holds 'inf' in row 1"),
        ({"visits": [1, -2]}, {"visits": "count"}, "'-2' in row 1, which is not a count"),
        ({"sizes": [1]}, {"size": "number"}, "no column 'size'.*Did you mean 'sizes'"),
    ],
)
def test_a_bad_frame_is_refused(columns, kinds, message):
    with pytest.raises(jgen.DataError, match=message):
        read_frame(pd.DataFrame(columns), kinds)


def test_a_category_cannot_grow_without_bound():
    with pytest.raises(jgen.DataError, match="'code' has over 100,000"):
        Encoder.of({"code": Reading("category")}).with_values({"code": map(str, range(100_001))})
