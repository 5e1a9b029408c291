"""Files as people save them give the clean file's cells, or a message that names the cause."""

import gzip
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from jgen import DataError
from jgen._tables import readers
from jgen._tables.cells import Coded
from jgen._tables.data import TableFiles
from jgen._tables.labels import LabelledBatches, count_classes

CLEAN = "size,colour,kind\n1.5,red,007\n,café,010\n-2250.25,,007\n"
CELLS = {"size": [1.5, None, -2250.25], "colour": ["red", "café", None], "kind": ["007", "010", "007"]}
SEMICOLONS = CLEAN.replace(",", ";")


def read(path, label="kind", **options):
    data = TableFiles([str(path)], [label], **options)
    kinds = {name: own.kind for name, own in data.readings(label, {}).items() if own.kind != "ignore"}
    columns = {}
    for batch in LabelledBatches(lambda: data.batches(kinds, label), label, data.missing):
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
    "utf-16, big-endian": (("\ufeff" + CLEAN).encode("utf-16-be"), {"encoding": "utf-16"}),
    "utf-16-be": (("\ufeff" + CLEAN).encode("utf-16-be"), {"encoding": "UTF-16BE"}),
    "windows-1252": (("Prices in €\n" + CLEAN).encode("cp1252"), {"encoding": "windows-1252"}),
    "gbk": (("调查\n" + CLEAN).encode("gbk"), {"encoding": "gbk"}),
    "line of spaces": (CLEAN.replace("007\n", "007\n  \t\n"), {}),
    "mixed line endings": (CLEAN.replace("007\n", "007\r\n").replace("010\n", "010\r"), {}),
    "line break in a title": ('"Survey\n2020"\r\n' + CLEAN.replace("\n", "\r\n"), {}),
    "thousands commas": (CLEAN.replace("-2250.25", '"-2,250.25"'), {}),
    "accounting": (CLEAN.replace("1.5", "$ 1.50 ").replace("-2250.25", '"$(2,250.25)"'), {}),
    "euros": (SEMICOLONS.replace("1.5", "1,50 €").replace("-2250.25", "-2.250,25 EUR"), {}),
    "marker spelled otherwise": (CLEAN.replace("\n,", "\n-999.0,").replace(",,", ",-999.00,"), {"missing": ["-999"]}),
}


@pytest.mark.parametrize(("content", "options"), VARIANTS.values(), ids=VARIANTS)
def test_variant_gives_the_clean_cells(saved, content, options):
    assert read(saved(content), **options) == CELLS


FAULTS = {
    "short row": (CLEAN + "3,red\n4,red,007\n", "Line 5 of .* fewer cells than the 3"),
    "long row": (CLEAN + "3,5,red,007\n", "Line 5 of .* more cells"),
    "stray quote": (CLEAN + '3,"red,007\n', "Line 5 of .* stray quote"),
    "short row in a copy": ('"a\nb",\n' + CLEAN + "  \n3,red\n", "Line 8 of .*table.csv has fewer cells"),
    "word among numbers": (CLEAN + "big,red,007\n", "'size' holds 'big' in row 4 of .* --missing 'big'"),
    "infinity": (CLEAN + "inf,red,007\n", "'size' holds 'inf' in row 4"),
    "both decimal marks": (CLEAN + '"1,5",red,007\n', "'size' holds '1,5' in row 4 .* --decimal"),
    "thousands or decimals": ('size,kind\n"1,250",a\n"3,500",b\n', "holds '1,250' .* --decimal"),
    "points among semicolons": ("size;kind\n1.250;a\n950;b\n", "holds '1.250' .* --decimal"),
    "late points among semicolons": ("size;kind\n" + "5;a\n" * 40_000 + "1.250;b\n", "'1.250' in row 40,001"),
    "some percentages": ("size,kind\n5%,a\n7%,b\n0.5,b\n", "'0.5' in row 3 .* other numbers are in '%'"),
    "two units": ("size,kind\n5.5 kg,a\n7.5 kg,b\n9.5 lb,b\n", "'9.5 lb' in row 3 .* other numbers are in 'kg'"),
    "two currencies": ("size,kind\n$5,a\n$7,b\n€9,b\n", "'€9' in row 3"),
    "euros with a point": ("size,kind\n1.250 €,a\n950 €,b\n", "--decimal"),
    "NA as a label": (CLEAN + "3,red,NA\n", "--missing 'NA' to leave those rows out"),
    "totals": (CLEAN + "3,,Total\n", "'Total', so it seems to sum up"),
    "second header": ("colour,kind\nred,a\ncolour,kind\nblue,b\n", "Row 2 of .* repeats the header"),
    "same name twice": ("size,size,kind\n1,2,a\n", "two columns named 'size'"),
    "no header": ("1,red,a\n2,red,b\n", "no column 'kind'"),
    "latin-1": (CLEAN.encode("latin-1"), "Line 3 of .* --encoding cp1252"),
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
    data = TableFiles([str(path)], ["kind"])
    assert sum(batch["x4095"].sum() for batch in data.batches(dict.fromkeys(header.split(","), "number"))) == 1050


@pytest.mark.parametrize(("inside", "ending"), [("\n", "\n"), ("\n", "\r\n"), ("\r\n", "\r\n")])
def test_line_break_in_a_header_cell(saved, inside, ending):
    path = saved(CLEAN.replace("\n", ending).replace("kind", f'"the{inside}kind"'))
    assert read(path, "the kind") == {"size": CELLS["size"], "colour": CELLS["colour"], "the kind": CELLS["kind"]}


@pytest.mark.parametrize("oddity", ["   \n7,a\n", "7,a\r\n", f"7,{'a' * 2_400_000}\n"], ids=["spaces", "crlf", "long"])
def test_late_oddity_loses_and_repeats_no_row(saved, oddity):
    rows = "".join(f"{i}.5,a\n" for i in range(300_000))
    assert read(saved(f"size,kind\n{rows}{oddity}8,a\n"))["size"] == [*(np.arange(300_000) + 0.5).tolist(), 7, 8]


@pytest.mark.parametrize(("encoding", "message"), [("rot13", "Python knows"), ("ascii", "is not ascii text")])
def test_wrong_encoding(saved, encoding, message):
    with pytest.raises(ValueError, match=message):
        read(saved(CLEAN), encoding=encoding)


def test_pipe():
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as pipe:
            pipe.write(CLEAN.encode())
        assert read(f"/dev/fd/{reading}") == CELLS


def test_each_file_has_its_own_decimal_mark(saved, tmp_path):
    saved('size,kind\n1.5,a\n"1,250",a\n', "a.csv")
    saved('size,kind\n"2,5",a\n"1,250",a\n1.250,a\n', "b.csv")
    assert read(tmp_path)["size"] == [1.5, 1250, 2.5, 1.25, 1250]


def test_files_in_different_units_are_refused(saved, tmp_path):
    saved("size,kind\n1.5 kg,a\n", "a.csv")
    saved("size,kind\n3.3 lb,a\n", "b.csv")
    with pytest.raises(DataError, match=r"b\.csv is in 'lb', but it was in 'kg'"):
        read(tmp_path)


def test_files_spell_a_label_and_a_name_differently(saved, tmp_path):
    saved("année,kind\n1,0\n2,1\n3,2.50\n", "a.csv")
    saved("anne\u0301e,kind\n4,1.0\n5,0.0\n6,2.5\n7,01\n", "b.csv")
    assert read(tmp_path) == {"année": [1, 2, 3, 4, 5, 6, 7], "kind": ["0", "1", "2.50", "1", "0", "2.50", "01"]}


@pytest.mark.parametrize("folder", ["SIZE=40/run=1", "kind=x/size=3", "data[1]", "a*b?", "it's {x}"])
def test_a_file_means_the_same_in_any_folder(tmp_path, folder):
    for name, cells in (folder, CELLS), ("data1", {"size": [9.0], "colour": ["decoy"], "kind": ["x"]}):
        (tmp_path / name).mkdir(parents=True)
        pd.DataFrame(cells).to_parquet(tmp_path / name / "t.parquet")
    assert [read(tmp_path / folder / end) for end in ("t.parquet", "*.parquet", "")] == [CELLS] * 3


def test_folders_add_the_columns_that_files_lack(tmp_path):
    for site, size in ("New%20York", 1.5), ("__HIVE_DEFAULT_PARTITION__", 2.5):
        (folder := tmp_path / "kind=a" / f"site={site}" / "size=0").mkdir(parents=True)
        pd.DataFrame({"size": [size]}).to_parquet(folder / "t.parquet")
    assert read(tmp_path / "kind=a") == {"size": [1.5, 2.5], "site": ["New York", None], "kind": ["a", "a"]}


def test_a_marker_that_is_a_number_applies_to_parquet(tmp_path):
    pd.DataFrame(CELLS | {"size": [1.5, -999, -2250.25]}).to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet", missing=["-999"]) == CELLS


def test_a_time_with_a_zone_is_read_in_utc(tmp_path):
    times = pd.to_datetime(["2023-04-06 01:30"] * 2).tz_localize("Asia/Tokyo")
    pd.DataFrame({"time": times}).to_parquet(tmp_path / "t.parquet")
    program = "import sys; from jgen._tables.data import TableFiles; "
    program += "print(*TableFiles(sys.argv[1:], []).sample['time'].values)"
    command = [sys.executable, "-c", program, tmp_path / "t.parquet"]
    printed = subprocess.check_output(command, env=os.environ | {"TZ": "America/Lima"}, text=True)
    assert printed == "2023-04-05 16:30:00+00\n"


def test_many_classes_in_a_wide_table_are_not_taken_for_measurements(saved):
    header = ",".join(f"x{i}" for i in range(255))
    path = saved(f"{header},kind\n" + "".join("1," * 255 + f"c{i % 300}\n" for i in range(900)))
    assert count_classes(TableFiles([str(path)], ["kind"]).samples("kind"), "kind") == 300
