"""Tables as people save them."""

import csv
import io
import random
from decimal import Decimal
from zipfile import ZipFile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from apportion.cli.options import ReadingArguments
from apportion.cli.reading import delimited, parquet
from apportion.cli.reading.schema import ModelColumns
from apportion.cli.reading.tables import TableFile
from apportion.errors import InputError

CLEAN = "pay,age,town\n1234.5,30,Köln\n-0.125,41,Oslo\n,52,Oslo\n"
EXPECTED = {"pay": [1234.5, -0.125, None], "age": [30, 41, 52], "town": ["Köln", "Oslo", "Oslo"]}
NAMED = ModelColumns(("pay", "age", "town"))


@pytest.fixture
def read(tmp_path):
    def from_text(text, schema=NAMED, encoding="utf-8", **options):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return TableFile(tmp_path / "t.csv", schema, ReadingArguments(**options)).whole()

    return from_text


def as_lists(table):
    return table.astype(object).where(table.notna(), None).to_dict("list")


@pytest.mark.parametrize("schema", [NAMED, ModelColumns()])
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
        (CLEAN + "1,2\n", "line 5 has 2 cells"),
        (CLEAN.replace("Köln", "Köln, DE"), "line 2 has 4 cells"),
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
    assert read("pay;age\n1.234;3\n", decimal="comma").pay[0] == 1234
    assert read("pay;age\n1.234;3\n", decimal="point").pay[0] == 1.234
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
        TableFile(path, ModelColumns(), ReadingArguments())
    assert (
        as_lists(TableFile(path, ModelColumns(), ReadingArguments(sheet="staff")).whole())
        == EXPECTED
    )
    assert as_lists(TableFile(path, NAMED, ReadingArguments()).whole()) == EXPECTED


def test_an_error_in_a_workbook_is_no_missing_value(tmp_path):
    pd.DataFrame(EXPECTED).assign(age=[1, "#DIV/0!", 3]).to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(InputError, match="line 3, column 'age': '#DIV/0!'"):
        TableFile(tmp_path / "t.xlsx", NAMED, ReadingArguments())


@pytest.mark.parametrize(
    ("stored", "age"),
    [
        ("><f>1+1</f><v/>", None),
        ("><f>1+1</f><v>0</v>", None),
        ("><f>1+1</f><v>2</v>", 2.0),
        (' t="str"><f>""</f><v></v>', -1.0),
    ],
)
def test_a_formula_needs_a_result(tmp_path, stored, age):
    """openpyxl stores none, and XlsxWriter stores 0."""
    book = openpyxl.Workbook()
    for row in (["pay", "age"], [1, 30], [2, 777]):
        book.active.append(row)
    book.save(tmp_path / "plain.xlsx")
    with ZipFile(tmp_path / "plain.xlsx") as old, ZipFile(path := tmp_path / "t.xlsx", "w") as new:
        for part in old.namelist():
            new.writestr(part, old.read(part).replace(b' t="n"><v>777</v>', stored.encode()))
    if age is None:
        with pytest.raises(InputError, match=r"line 3, column 'age'.*never been calculated"):
            TableFile(path, ModelColumns(), ReadingArguments())
        assert TableFile(path, ModelColumns(), ReadingArguments(ignore=["age"])).rows == 2
    else:
        assert list(TableFile(path, ModelColumns(), ReadingArguments()).whole().age.fillna(-1)) == [
            30,
            age,
        ]


def test_the_last_lines_decide_the_types_of_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK", 200)
    lines = ["pay;age;town;owner;zone", *["1.234;30;Oslo;true;20"] * 500]
    lines += ["", lines[0], '2,5;;"Bad\n' + "Ems" * 99 + '";;3', "1;1;Oslo;false;20"]
    (path := tmp_path / "t.csv").write_text("\n".join(lines))
    file = TableFile(path, ModelColumns(), ReadingArguments(categorical=["zone"]))
    blocks = list(file.blocks(100))
    assert [len(block) for block in blocks] == [100] * 5 + [2]
    assert all(block.dtypes.equals(blocks[-1].dtypes) for block in blocks)
    assert list(blocks[0].iloc[0]) == [1234, 30, "Oslo", 1, 20]
    assert list(blocks[0].zone.cat.categories) == [3, 20] and blocks[-1].pay[500] == 2.5
    path.write_text("\n".join([*lines, *[lines[1]] * 50, "1;x;Oslo;false;20"]))
    with pytest.raises(InputError, match="changed while"):
        file.whole()
    with pytest.raises(InputError, match="line 557, column 'age'"):
        TableFile(path, ModelColumns(), ReadingArguments())


@pytest.mark.parametrize("form", ["row groups", "pandas", "labels", "folder"])
def test_parquet_in_batches_is_what_pandas_reads_whole(tmp_path, monkeypatch, form):
    monkeypatch.setattr(parquet, "BATCH_CELLS", 0)
    monkeypatch.setattr(parquet, "LEAST_ROWS", 2)
    path = tmp_path / "t.parquet"
    halves = [
        pa.table({"n": n, "flag": flag, "town": pa.array(town).dictionary_encode()})
        for n, flag, town in [([1, 2], [True, False], ["z", "b"]), ([3, None], [None, True], "ab")]
    ]
    pq.write_table(pa.concat_tables(halves), path, row_group_size=2)
    frame = pd.read_parquet(path).astype({"n": "Int64"})
    if form == "pandas":
        frame.set_axis(range(10, 18, 2)).to_parquet(path)
    elif form == "labels":
        frame.set_axis(pd.MultiIndex.from_product([["x", "y"], [1, 2]])).to_parquet(path)
    elif form == "folder":
        frame.to_parquet(path := tmp_path / "all.parquet", partition_cols=["town"], index=False)
    found = pd.concat(TableFile(path, ModelColumns(), ReadingArguments()).blocks(3))
    expected = pd.read_parquet(path)
    pd.testing.assert_frame_equal(found.reset_index(drop=True), expected.reset_index(drop=True))
    assert list(found.index) == list(expected.index)


def test_a_databases_decimals_are_numbers_unless_they_label_the_rows(tmp_path):
    columns = {"pay": [Decimal("1.25"), None], "id": [Decimal(10**20 + 1), Decimal(2)]}
    pq.write_table(pa.table(columns), path := tmp_path / "t.parquet")
    table = TableFile(path, ModelColumns(), ReadingArguments(index="id")).whole()
    assert table.pay.dtype == float and table.pay.to_dict()[10**20 + 1] == 1.25


@pytest.mark.parametrize("seed", range(40))
def test_whatever_the_standard_library_writes_is_read_back(read, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(delimited, "CHUNK", rng.choice([30, 9999]))
    separator, towns = rng.choice(",;\t|"), ["a,b", "c;d|e", 'f "g"', "h\n\ni", '"', "O'Hara\\"]
    rows = [[rng.gauss(0, 9999), rng.randrange(99), rng.choice(towns)] for _ in range(25)]
    file = io.StringIO(rng.choice(["", "Staff, by town\n\n"]), newline="")
    file.seek(0, io.SEEK_END)
    quoting, end = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.choice(["\n", "\r\n"])
    writer = csv.writer(file, delimiter=separator, quoting=quoting, lineterminator=end)
    writer.writerow(NAMED.names)
    for pay, *others in rows:
        writer.writerow([str(pay).replace(".", ".,"[seed % 2]), *others, *[""] * rng.randrange(3)])
        file.write(rng.choice(["", "", "", "\n", " \r\n"]))
    assert read(file.getvalue()).to_numpy().tolist() == rows
    with pytest.raises(InputError, match=f"line {file.getvalue().count(chr(10)) + 1} has 2 cells"):
        read(f"{file.getvalue()}1{separator}2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("Köln", '"Köln').replace("41,Oslo", '41,"Oslo"'), "line 2.*quotation"),
        (CLEAN.replace("\n", ",\n").replace("1234.5,30,Köln,", "1234,5,30,Köln"), "line 2 has 4"),
        (CLEAN.replace("41", "0x29"), "'0x29' is not a plain number"),
    ],
)
def test_a_broken_row_is_never_read_as_another(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_an_unread_column_has_no_say_in_the_decimal_mark(read):
    assert read('pay,codes\n1.234,"1,2"\n', ModelColumns(("pay",))).pay[0] == 1.234


def test_a_single_name_does_not_settle_the_separator(read):
    assert read("\tpay\nx\t1.5\ny\t2.5\n", ModelColumns(("pay",))).pay.to_dict() == {
        "x": 1.5,
        "y": 2.5,
    }


def test_text_that_only_looks_like_another_is_pointed_out(read):
    with pytest.warns(UserWarning, match="accents"):
        read(CLEAN.replace("ö", "o\N{COMBINING DIAERESIS}"))
    with pytest.warns(UserWarning, match="'Oslo', 'OSLO' differ only in case"):
        read(CLEAN.replace("52,Oslo", "52,OSLO"))
