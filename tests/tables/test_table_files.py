"""A table trains to the same weights however it was saved, or is refused with the cause."""

import gzip
import sys

import pandas as pd
import pytest
import torch

from tests.tables.kit import features, houses, save, train, weights
from trainer import DataError, OptsError

HOUSES = houses().drop(columns="band")
CLEAN = HOUSES.to_csv(index=False)
GERMAN = HOUSES.to_csv(index=False, sep=";", decimal=",")
HEADER, *ROWS = CLEAN.splitlines()


def formatted(template, column="area", **options):
    cells = HOUSES[column].map(template, na_action="ignore")
    return HOUSES.assign(**{column: cells}).to_csv(index=False, **options)


def german(number):
    return f"{number:,.2f} €".translate(str.maketrans(",.", ".,"))


AS_SAVED = {
    "semicolons and decimal commas": GERMAN,
    "tabs": HOUSES.to_csv(index=False, sep="\t"),
    "quoted decimal commas": HOUSES.to_csv(index=False, decimal=","),
    "a byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n".join(["", HEADER, *ROWS[:9], "", ",,,,,", "  ", *ROWS[9:], ",,,,,", "\n"]),
    "a title": "Houses, by price\n\n" + CLEAN,
    "a title with as many commas as the header": "a, b, c, d, e, f, g\n" + CLEAN,
    "a padded title that is the target's name": "Price;;;;;\nFrom;2024;;;;\n;;;;;\n" + GERMAN,
    "another spelling of the target": CLEAN.replace("price", " PRICE "),
    "an index column": HOUSES.to_csv(),
    "a separator at the end of each row": "\n".join([HEADER, *(f"{row}," for row in ROWS)]),
    "spaces after separators": HOUSES.to_csv(index=False, sep="|", quoting=2).replace("|", ", "),
    "dollars and thousands": formatted("${:,.2f}".format, "price"),
    "euros and thousands": formatted(german, sep=";", decimal=","),
    "units": formatted("{} m²".format),
    "words for an empty number": HOUSES.fillna({"city": ""}).to_csv(index=False, na_rep="N/A"),
    "another letter case in some cells": CLEAN.replace("True", "TRUE", 3).replace("Kö", "kö", 2),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    train(save(CLEAN, folder / "data.csv"), "price", folder=folder / "run")
    return weights(folder / "run")


def assert_trains_to(expected, path, *overrides, target="price"):
    train(path, target, *overrides)
    torch.testing.assert_close(weights(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("way", AS_SAVED)
def test_text_as_people_save_it_gives_the_same_weights(way, clean):
    assert AS_SAVED[way] != CLEAN
    assert_trains_to(clean, save(AS_SAVED[way]))


def test_parquet_gives_the_same_weights(clean):
    HOUSES.astype({"city": "category"}).assign(blob=b"\xff").to_parquet("DATA.PARQUET")
    assert_trains_to(clean, "DATA.PARQUET")


def test_a_workbook_with_notes_and_a_title_gives_the_same_weights(clean):
    with open("DATA.XLSX", "wb") as file, pd.ExcelWriter(file, "openpyxl") as book:
        pd.DataFrame({"Notes": ["Made up"]}).to_excel(book, sheet_name="About", index=False)
        HOUSES.to_excel(book, sheet_name="Sales", startrow=2, startcol=1, index=False)
        book.sheets["Sales"]["A1"] = "Houses"
    assert_trains_to(clean, "DATA.XLSX")
    with pytest.raises(DataError, match=r"no column 'price'.*input\.sheet"):
        train("DATA.XLSX", "price", "input.sheet=About", folder="other")


def test_a_gzipped_file_gives_the_same_weights(clean):
    assert_trains_to(clean, save(gzip.compress(CLEAN.encode()), "mes données.CSV.GZ"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_until_it_is_named(encoding, clean):
    path = save(CLEAN.encode(encoding))
    with pytest.raises(DataError, match=r"data.csv, line \d+: not UTF-8.*input\.encoding"):
        train(path, "price")
    assert_trains_to(clean, path, f"input.encoding={encoding}")


def test_header_counts_rows_as_pandas_does(clean):
    path = save("a,b,c,d,e,f\n\n" * 12 + CLEAN)
    with pytest.raises(DataError, match=r"no column 'price'.*input\.header"):
        train(path, "price")
    assert list(pd.read_csv(path, header=12)) == list(HOUSES)
    assert_trains_to(clean, path, "input.header=12")


def test_columns_without_a_header_go_by_number(clean):
    path = save(HOUSES.to_csv(index=False, header=False, sep="~"))
    assert_trains_to(clean, path, "input.header=null", "input.sep=~", target=5)


@pytest.mark.parametrize(
    ("cell", "decimal", "mean"),
    [("1,{}50", ".", 1500), ("1,{}50", ",", 1.5), ("1.{}50", ",", 1500)],
)
def test_a_mark_that_may_be_either_is_refused_until_decimal_is_named(cell, decimal, mean):
    path = save({"x": map(cell.format, range(10)), "y": [*"ab"] * 5}, sep=";")
    with pytest.raises(DataError, match=r"line 2: '1.050' in the column 'x'.*input\.decimal"):
        train(path, "y")
    trainer = train(path, "y", f"input.decimal={decimal}", "input.test_fraction=0")
    assert features(trainer)["x"]["mean"] == pytest.approx(mean)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('x,y\n1,"a\nb"\n\n2,a\n3O,b\n4,b\n', "line 6: '3O' in the column 'x' is not a number"),
        ("T\nx,y\n\n1,a\n\n\n2,a\n1.2.3,b\n", "line 8: '1.2.3'"),
        ("x;y\n1,5;a\n2,5;a\n3.5;b\n", r"line 4: '3.5'.*input\.decimal"),
        ("x,y\n1 kg,a\n2 kg,a\n300 g,b\n", "line 4: '300 g'"),
        ("x,y\n1,1.5\n2,2.5\n3,oops\n", r"line 4: 'oops'.*input\.task"),
        ("x,y\n1,1.5\n2,inf\n3,2\n", "line 3: 'inf'"),
        ("x,y\n1,a\n2,b,3\n", "line 3: 3 cells, but line 1 has 2"),
        ("x,y\n0,1,a\n1,2,b\n", "line 2: 3 cells, but line 1 has 2"),
        ("x,z,y\n1,2,a\n2,b\n", "line 3: 2 cells, but line 1 has 3"),
        ('x,y\n1,a\n2,"b\n3,a\n', "line 3: a quote"),
        ("x,x,y\n1,2,a\n3,4,b\n1,2,a\n3,4,b\n", "2 columns called 'x'"),
        ("x,y\n" + "1,a\n2,b\n" * 5 + "15,Total\n", "line 12 holds the total"),
        ("x,yy\n1,a\n", "no column 'y'. Its columns are 'x', 'yy'. Did you mean 'yy'"),
        ("x,y\n1,\n2,\n", "'y' is empty"),
        ("x,y\n1,a\n2,a\n", "only the value 'a'"),
        ("x,y\n1,a\n2,b\n", "too few rows"),
        ("x,y\n1,a\n1,a\n1,b\n", "no column to predict 'y' from"),
        ("x,y\n", "no rows"),
        ("\n", "is empty"),
    ],
)
def test_a_bad_table_is_refused_with_its_file_and_line(text, message):
    with pytest.raises(DataError, match=f"data.csv.*{message}"):
        train(save(text), "y")


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet", "data.xls"])
def test_a_file_that_is_not_what_its_name_says_is_refused(name):
    with pytest.raises(DataError, match=f"can't read .*{name}"):
        train(save(CLEAN, name), "price")


def test_a_typo_far_down_a_large_file_is_named_by_its_line():
    rows = ['1.5,"two\nlines"', "2.5,b"] * 50_000
    path = save("\n".join(["x,y", *rows, "2..5,b", "1,b"]))
    with pytest.raises(DataError, match=r"line 150002: '2\.\.5'"):
        train(path, "y")


def test_a_missing_extra_names_its_install_command(monkeypatch):
    path = save(CLEAN)
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(OptsError, match=r"pip install .*\[tables\]"):
        train(path, "price")
