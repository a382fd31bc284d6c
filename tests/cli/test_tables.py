"""Tables as people save them."""

import pandas as pd
import pytest

from apportion.cli.reading.grid import Dialect
from apportion.cli.reading.schema import Schema
from apportion.cli.reading.tables import Expectations, TableFile
from apportion.errors import InputError

CLEAN = "pay,age,town\n1234.5,30,Köln\n-0.125,41,Oslo\n,52,Oslo\n"
EXPECTED = {"pay": [1234.5, -0.125, None], "age": [30, 41, 52], "town": ["Köln", "Oslo", "Oslo"]}
NAMED = Schema(("pay", "age", "town"))


@pytest.fixture
def read(tmp_path):
    def from_text(text, schema=NAMED, encoding="utf-8", **dialect):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return TableFile(tmp_path / "t.csv", Expectations(schema, Dialect(**dialect))).whole()

    return from_text


def as_lists(table):
    return table.astype(object).where(table.notna(), None).to_dict("list")


@pytest.mark.parametrize("schema", [NAMED, Schema()])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        "sep=|\n" + CLEAN.replace(",", "|"),
        "Staff, by town\nExported 2 May,,\n\n" + CLEAN.replace("\n-", "\n,,\n\n-") + ",,\n",
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("1234.5", '"1,234.50"').replace("\n,", "\nN/A,"),
        CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace("-0.", "\N{MINUS SIGN}0,"),
        CLEAN.replace("-0.125", "(0.125)").replace("30", "\uff13\uff10"),
        CLEAN.replace("\n-", "\npay,age,town\n-"),
        ",pay,age,town\na,1234.5,30,Köln\nb,-0.125,41,Oslo\nc,,52,Oslo\n",
    ],
)
def test_other_forms_give_the_clean_table(read, text, schema):
    table = read(text, schema)
    assert as_lists(table) == EXPECTED and table.age.dtype == "int64"


def test_names_match_the_model_in_any_case(read):
    assert as_lists(read(CLEAN.replace("pay,age", " PAY ,Age"))) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pay;age\n1.234;3\n", r"line 2, column 'pay'.*--decimal"),
        ('pay,age\n"1,234",3\n', "--decimal"),
        (CLEAN.replace("41", "4l"), r"line 3, column 'age': '4l'"),
        ("pay,age\n5%,1\n7%,2\n", "'5%' is not a plain number"),
        (CLEAN + "Total,123,\n", "line 5.*total"),
        (CLEAN + "1,2\n", "line 5, has 2 cells"),
        (CLEAN.replace("Köln", "Köln, DE"), "line 2, has 4 cells"),
        (CLEAN.replace("Köln", '"Köln'), "quotation marks"),
        (CLEAN.replace("Köln", " Köln"), "--spaces"),
        (CLEAN.replace("town\n", "town\n-,-,name\n"), "line 2.*units"),
        ("pay,pay\n1,2\n", "repeats 'pay'"),
        ("1.5,2\n3,4\n", "column names"),
        ("pay,age\n", "no rows"),
    ],
)
def test_what_is_unclear_is_refused_with_its_place(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_options_settle_what_is_unclear(read):
    assert read("pay;age\n1.234;3\n", decimal=",").pay[0] == 1234
    assert read("pay;age\n1.234;3\n", decimal=".").pay[0] == 1.234
    assert read("pay;age\n1.234;3,5\n").pay[0] == 1234
    assert read(CLEAN.replace("Köln", " Köln"), spaces="strip").town[0] == "Köln"
    assert read(CLEAN.replace("Köln", " Köln"), spaces="keep").town[0] == " Köln"
    with pytest.raises(InputError, match="--encoding"):
        read(CLEAN, encoding="cp1252")


def test_a_workbook_with_a_title_and_two_sheets(tmp_path):
    path = tmp_path / "T.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"Read me": ["Made in May"]}).to_excel(book, sheet_name="notes", index=False)
        pd.DataFrame(EXPECTED).to_excel(
            book, sheet_name="staff", index=False, startrow=2, startcol=1
        )
        book.sheets["staff"]["A1"] = "Staff"
    with pytest.raises(InputError, match="--sheet"):
        TableFile(path, Expectations())
    assert (
        as_lists(TableFile(path, Expectations(dialect=Dialect(sheet="staff"))).whole()) == EXPECTED
    )
    assert as_lists(TableFile(path, Expectations(NAMED)).whole()) == EXPECTED


def test_an_error_in_a_workbook_is_no_missing_value(tmp_path):
    pd.DataFrame(EXPECTED).assign(age=[1, "#DIV/0!", 3]).to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(InputError, match="line 3, column 'age': '#DIV/0!'"):
        TableFile(tmp_path / "t.xlsx", Expectations(NAMED))
