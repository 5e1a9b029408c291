"""Files as people save them give the clean file's cells, or a message that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from jgen import DataError
from jgen._tables import readers
from jgen._tables.cells import Coded
from jgen._tables.data import Data
from jgen._tables.labels import Labelled

CLEAN = "size,colour,kind\n1.5,red,007\n,café,010\n-2250.25,,007\n"
CELLS = {"size": [1.5, None, -2250.25], "colour": ["red", "café", None], "kind": ["007", "010", "007"]}
SEMICOLONS = CLEAN.replace(",", ";")


def read(path, label="kind", **options):
    data = Data([str(path)], [label], **options)
    kinds = {name: own.kind for name, own in data.readings(label, {}).items() if own.kind != "ignore"}
    columns = {}
    for batch in Labelled(lambda: data.batches(kinds, label), label, data.missing):
        for name, own in batch.items():
            is_text = isinstance(own, Coded)
            cells = own.looked_up(own.values, None, object) if is_text else np.where(np.isnan(own), None, own)
            columns.setdefault(name, []).extend(cells.tolist())
    return columns


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


VARIANTS = {
    "clean": (CLEAN, {}),
    "semicolons": (SEMICOLONS, {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "colons": (CLEAN.replace(",", ":"), {"delimiter": ":"}),
    "byte-order mark": ("\ufeff" + CLEAN, {}),
    "crlf": (CLEAN.replace("\n", "\r\n"), {}),
    "title": ("Survey, 2020\n\n" + CLEAN, {}),
    "title like the label": ("kind,,\n,,\n" + CLEAN, {}),
    "empty rows": ("\n" + CLEAN.replace("007\n", "007\n\n,,\n"), {}),
    "padded": (CLEAN.replace(",", " ,  ").replace("red ", '"red"'), {}),
    "trailing delimiter": (CLEAN.replace("\n", ",\n"), {}),
    "decimal commas": (SEMICOLONS.replace(".", ","), {}),
    "quoted decimal commas": (CLEAN.replace("1.5", '"1,5"').replace("-2250.25", '"-2250,25"'), {}),
    "thousands points": (SEMICOLONS.replace(".", ",").replace("2250", "2.250"), {"decimal": ","}),
    "thousands spaces": (CLEAN.replace("-2250", "−2\u00a0250"), {"decimal": "."}),
    "NA": (CLEAN.replace("\n,", "\nNA,").replace(",,", ",NA,"), {}),
    "own marker": (CLEAN.replace("\n,", "\n-999,"), {"missing": ["-999"]}),
    "separate accents": (CLEAN.replace("é", "e\u0301"), {}),
    "latin-1": (CLEAN.encode("latin-1"), {"encoding": "latin-1"}),
    "utf-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
}


@pytest.mark.parametrize(("content", "options"), VARIANTS.values(), ids=VARIANTS)
def test_variant_gives_the_clean_cells(saved, content, options):
    assert read(saved(content), **options) == CELLS


FAULTS = {
    "short row": (CLEAN + "3,red\n4,red,007\n", "Line 5 of .* fewer cells than the 3"),
    "long row": (CLEAN + "3,5,red,007\n", "Line 5 of .* more cells"),
    "stray quote": (CLEAN + '3,"red,007\n', "Line 5 of .* stray quote"),
    "line of spaces": (CLEAN + "  \n3,red,007\n", "Line 5 of .* only spaces"),
    "word among numbers": (CLEAN + "big,red,007\n", "'size' holds 'big' in row 4 of .* --missing 'big'"),
    "infinity": (CLEAN + "inf,red,007\n", "'size' holds 'inf' in row 4"),
    "both decimal marks": (CLEAN + '"1,5",red,007\n', "'size' holds '1,5' in row 4 .* --decimal"),
    "thousands or decimals": ('size,kind\n"1,250",a\n"3,500",b\n', "holds '1,250' .* --decimal"),
    "points among semicolons": ("size;kind\n1.250;a\n950;b\n", "holds 1.250, .* --decimal"),
    "percentages": ("size,kind\n5%,a\n7%,b\n", "'size' holds '5%'"),
    "NA as a label": (CLEAN + "3,red,NA\n", "--missing 'NA' to leave those rows out"),
    "totals": (CLEAN + "3,,Total\n", "'Total', so it seems to sum up"),
    "second header": ("colour,kind\nred,a\ncolour,kind\nblue,b\n", "Row 2 of .* repeats the header"),
    "same name twice": ("size,size,kind\n1,2,a\n", "two columns named 'size'"),
    "no header": ("1,red,a\n2,red,b\n", "no column 'kind'"),
    "latin-1": (CLEAN.encode("latin-1"), "Line 3 of .* --encoding latin-1"),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding utf-16"),
    "no rows": ("size,kind\n", "has no rows"),
    "no labels": ("size,kind\n1,\n", "'kind' is empty"),
    "empty": ("", "is empty"),
}


@pytest.mark.parametrize(("content", "message"), FAULTS.values(), ids=FAULTS)
def test_fault_is_named(saved, content, message):
    with pytest.raises(DataError, match=message):
        read(saved(content))


def test_na_can_be_a_level_and_a_class(saved):
    cells = read(saved("size,country,kind\nNA,NA,NA\n2,FR,EU\n"), missing=[""])
    assert cells == {"size": [None, 2], "country": ["NA", "FR"], "kind": ["NA", "EU"]}


@pytest.mark.parametrize(
    ("row", "message"),
    [('"2,5",a', "'2,5' in row 1,000,001"), ("2.5", "Line 1000002 of"), ("1e999,a", "in row 1,000,001")],
)
def test_fault_a_million_rows_in(saved, row, message):
    with pytest.raises(DataError, match=message):
        read(saved("size,kind\n" + "1,a\n" * 1_000_000 + row + "\n1,b\n"))


def test_late_changes_lose_and_repeat_no_row(saved):
    rows = "".join(f"{i}.5,,a\n" for i in range(1_000_000))
    cells = read(saved(f"size,late,kind\n{rows}NA,2.5,b\n7,,a\n"))
    assert cells["size"] == [*(np.arange(1_000_000) + 0.5).tolist(), None, 7]
    assert cells["late"][-3:] == [None, 2.5, None]


def test_compressed_files(saved):
    assert read(saved(gzip.compress(CLEAN.encode()), "table.csv.gz")) == CELLS
    assert read(saved(pa.compress(CLEAN.encode(), "zstd", asbytes=True), "table.csv.zst")) == CELLS


@pytest.mark.parametrize("rows", [10, 300_000])
def test_truncated_compressed_file(saved, rows):
    whole = gzip.compress(("size,kind\n" + "".join(f"{i}.5,a\n" for i in range(rows))).encode(), 1)
    with pytest.raises(DataError, match=r"table\.csv\.gz cannot be read"):
        read(saved(whole[:-12], "table.csv.gz"))


def test_globs_and_folders_match_columns_by_name(saved, tmp_path):
    saved("size,colour,kind\n1.5,red,007\n", "a[1]'s.csv")
    saved("kind;size;colour\n010;;café\n007;-2250.25;\n", "b.csv")
    assert read(tmp_path / "*.csv") == read(tmp_path) == CELLS
    saved("size,kind\n1,007\n", "c.csv")
    with pytest.raises(DataError, match=r"no column 'colour' in .*c\.csv"):
        read(tmp_path)


def test_parquet_partitioned_by_label(tmp_path):
    pd.DataFrame(CELLS).iloc[[0, 2, 1]].to_parquet(tmp_path / "parts", partition_cols=["kind"], index=False)
    assert read(tmp_path / "parts") == {name: [own[0], own[2], own[1]] for name, own in CELLS.items()}


def test_parquet_types(tmp_path):
    columns = {"price": pa.array([1.5, None]).cast(pa.decimal128(5, 2)), "paid": [True, None], "kind": [1, 2**53 + 1]}
    table = pa.table(columns | {"path": [["a", "b"], ["a"]]})
    table.to_pandas().to_parquet(tmp_path / "table.parquet")
    expected = {"price": [1.5, None], "paid": ["true", None], "kind": ["1", "9007199254740993"]}
    assert read(tmp_path / "table.parquet") == expected | {"path": ["a", "b", "a"]}


def test_npy(tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "_MOST_BATCH_ROWS", 2)
    x, labels = tmp_path / "x.npy", str(tmp_path / "y.npy")
    np.save(x, np.array([[0.5, -1], [np.nan, 1], [2, 1]], np.float32))
    np.save(labels, ["b", "a", "b"])
    assert read(x, "1") == {"0": [0.5, None, 2], "1": ["-1", "1", "1"]}
    assert read(x, labels) == {"0": [0.5, None, 2], "1": [-1, 1, 1], labels: ["b", "a", "b"]}
    np.save(labels, ["b", "a"])
    with pytest.raises(DataError, match="has 3 rows, but the labels"):
        read(x, labels)
    np.save(x, np.array([[{}]], object))
    with pytest.raises(DataError, match=r"not a whole \.npy file of numbers"):
        read(x, "0")


def test_thousands_of_columns(saved):
    header = ",".join(f"x{i}" for i in range(4096))
    path = saved(f"{header},kind\n" + ("0.5," * 4096 + "a\n") * 2100)
    data = Data([str(path)], ["kind"])
    assert sum(batch["x4095"].sum() for batch in data.batches(dict.fromkeys(header.split(","), "number"))) == 1050
