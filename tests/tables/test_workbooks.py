"""A sheet of a workbook gives the cells of a clean table."""

from datetime import datetime

import numpy as np
import pytest
import xlsxwriter

from jgen import DataError
from jgen._tables.data import TableFiles
from jgen._tables.encoder import Encoder

ROWS = [
    ["Sales, 2023"],
    [],
    ["Net\nprice", "day", "paid", "KIND"],
    [1.253, datetime(2023, 4, 6, 16, 28), True, "007"],
    [],
    [1200, datetime(2023, 4, 17), False, 7],
]


@pytest.fixture
def book(tmp_path):
    def write(**sheets):
        with xlsxwriter.Workbook(tmp_path / "Book.XLSX", {"default_date_format": "dd/mm/yy"}) as workbook:
            for name, rows in sheets.items():
                sheet = workbook.add_worksheet(name)
                for number, row in enumerate(rows):
                    sheet.write_row(number + 1, 1, row)
        return str(tmp_path / "Book.XLSX")

    return write


def read(path, **options):
    data = TableFiles([path], ["kind", "Net price"], **options)
    encoder = Encoder.of(data.readings("kind", {}))
    assert encoder.columns == {"Net price": "number", "day": "date", "paid": "category"}
    (batch,) = data.batches(encoder.read_as, "kind")
    return batch


@pytest.mark.parametrize("options", [{}, {"sheet": "sales"}, {"sheet": "3"}, {"decimal": ","}])
def test_the_sheet_that_has_the_columns_is_read(book, options):
    batch = read(book(Notes=[["kind", "What was sold"]], Empty=[], Sales=ROWS), **options)
    np.testing.assert_array_equal(batch["Net price"], [1.253, 1200])
    assert batch["kind"].values == ["007", "7"]
    assert batch["day (hour)"].present() == ["00h", "16h"]


@pytest.mark.parametrize(
    ("sheet", "message"),
    [(None, "has the sheets 'North', 'South'. Choose one with --sheet"), ("East", "no sheet 'East'"), ("3", "empty")],
)
def test_an_unclear_choice_of_sheet_is_refused(book, sheet, message):
    with pytest.raises(DataError, match=message):
        read(book(North=ROWS, South=ROWS, Empty=[]), sheet=sheet)


def test_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("D3", ["size", 1, 2, 3])
        sheet.write("C3", "kind")
        sheet.merge_range("C4:C5", "a")
    (batch,) = TableFiles([str(tmp_path / "a.xlsx")], ["kind"]).batches({"size": "number"}, "kind")
    assert batch["kind"].codes.tolist() == [0, 0, -1]


def test_a_damaged_workbook_is_named(tmp_path):
    (tmp_path / "a.xlsx").write_text("kind,size\n")
    with pytest.raises(DataError, match=r"a\.xlsx cannot be read as a workbook"):
        read(str(tmp_path / "a.xlsx"))
