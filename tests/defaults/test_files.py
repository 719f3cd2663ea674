"""Files, frames and databases are read right or refused, and their cells are copied as they were."""

import json
import sqlite3
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import itrplatform as itr
from itrplatform_connectors import delimited, parquet, sql
from itrplatform_connectors.delimited import Csv
from itrplatform_connectors.excel import Excel
from itrplatform_connectors.frames import Frame
from itrplatform_connectors.jsonl import JsonLines
from itrplatform_connectors.parquet import Parquet
from itrplatform_connectors.sql import Sql
from itrplatform_connectors.stata import Stata

LONG = 1234567890123456789
TYPED = pa.table(
    {
        "x": [1.5, 2.5, None],
        "id": [LONG, None, LONG + 1],
        "account": pa.array([Decimal(LONG), None, Decimal(10**30 + 1)], pa.decimal128(38, 0)),
        "price": [Decimal("1.10"), Decimal("2.25"), None],
        "day": [date(2024, 2, 11), None, date(1, 1, 1)],
        "seen": pa.array([datetime(2024, 1, 1, tzinfo=UTC), None, None], pa.timestamp("us", "Europe/Oslo")),
        "tags": [[1, 2], [], None],
        "code": ["007", "NA", None],
    }
)


def csv(content, encoding="utf-8", /, **options):
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return Csv(path="t.csv", **options)


def copied(source, columns=("x",)):
    """The verbatim table, having checked that its frames are those of `batches`."""
    frames, tables = zip(*source.verbatim(columns), strict=True)
    assert [len(frame) for frame in frames] == [len(table) for table in tables]
    names = list(columns)
    pd.testing.assert_frame_equal(pd.concat(frames)[names], pd.concat(source.batches(columns))[names])
    return pa.concat_tables(tables)


def spelt(column):
    return [None if pd.isna(cell) else str(cell) for cell in column.astype(object)]


def database(script):
    with sqlite3.connect("t.db") as connection:
        connection.executescript(script)
    return Sql(url="sqlite:///t.db", table="t")


# Copies


def test_csv_cells_are_copied_as_typed(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    cells = ["1"] * 100 + ["+1555", "01234", "1.10", "12E3", "NA", "02/11/2024", "1,250", " a ", "", "'=1"]
    source = csv("x;other\n" + "".join(f"1;{cell}\n" for cell in cells))
    assert copied(source)["other"].to_pylist() == [*cells[:-2], None, "=1"]


def test_arrow_data_is_copied_untouched():
    pq.write_table(TYPED, "t.parquet")
    assert copied(Parquet(path="t.parquet")).equals(pq.read_table("t.parquet"))
    assert copied(Frame(frame=TYPED)).equals(TYPED)
    assert copied(Frame(frame=pl.from_arrow(TYPED).lazy())).to_pylist() == TYPED.to_pylist()


def test_python_values_are_copied_exactly():
    records = [row | {"huge": 10**25 + at} for at, row in enumerate(TYPED.to_pylist())]
    assert copied(Frame.recognize(records)).to_pylist() == records
    assert copied(Frame.recognize(TYPED.to_pydict())).to_pylist() == TYPED.to_pylist()
    assert copied(Frame(frame=pd.DataFrame(records, dtype=object))).to_pylist() == records
    plain = [{name: row[name] for name in ("x", "id", "huge", "tags", "code")} for row in records]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, plain)))
    assert copied(JsonLines(path="t.jsonl")).to_pylist() == plain


def test_the_callers_frame_is_never_changed():
    rows = pd.DataFrame({"x": [1.0, 2.0], "mixed": [1, "a"]})
    frame, table = next(Frame(frame=rows).verbatim(["x"]))
    frame["arm"], frame.loc[0, "x"] = 1, 9.0
    assert rows.to_dict("list") == {"x": [1.0, 2.0], "mixed": [1, "a"]}
    assert table["mixed"].to_pylist() == ["1", "a"]


def test_a_database_column_keeps_one_exact_type(monkeypatch):
    monkeypatch.setattr(sql, "BATCH_ROWS", 2)
    source = database(
        f"""create table t (x, id, mixed, amount); insert into t values (1, null, 1, 1), (2, null, 2, 2),
        (3, {LONG}, '007', 2.5), (4, null, 1.5, null), (5, {LONG + 1}, null, 3)"""
    )
    table = copied(source)
    assert table["id"].to_pylist() == [None, None, LONG, None, LONG + 1]
    assert table["mixed"].to_pylist() == ["1", "2", "007", "1.5", None]
    assert table["amount"].to_pylist() == [1, 2, 2.5, None, 3]
    assert source.read().id.dropna().tolist() == [LONG, LONG + 1]


def test_postgres_decimals_and_dates(postgres_url, monkeypatch):
    monkeypatch.setattr(sql, "BATCH_ROWS", 1)
    query = f"""select * from (values (1, null, null, null), (2, {LONG}::numeric, 1.5, date '2024-02-11'),
        (3, {10**30 + 1}, 100.125, null)) as t (x, id, price, day)"""
    source = Sql(url=postgres_url, query=query)
    assert copied(source).to_pydict() == {
        "x": [1, 2, 3],
        "id": [None, LONG, 10**30 + 1],
        "price": [None, Decimal("1.5"), Decimal("100.125")],
        "day": [None, date(2024, 2, 11), None],
    }
    assert spelt(source.read().id) == [None, str(LONG), str(10**30 + 1)]


def test_workbooks_and_stata_files_keep_their_types():
    stored = {
        "x": [1.5, 2.5],
        "id": [123456789, None],
        "code": ["007", "1.10"],
        "day": [date(2024, 2, 11)] * 2,
    }
    pd.DataFrame(stored).to_excel("t.xlsx", index=False)
    rows = pd.DataFrame(stored).astype({"id": "Int32", "day": "datetime64[s]"})
    rows.to_stata("t.dta", write_index=False, convert_dates={"day": "td"})
    for source in Excel(path="t.xlsx"), Stata(path="t.dta"):
        table = copied(source)
        assert table.to_pydict() == stored and table["id"].type == pa.int64()


def test_a_source_with_no_rows_gives_one_batch():
    pq.write_table(TYPED[:0], "t.parquet")
    for source in csv("x,id\n"), Parquet(path="t.parquet"), database("create table t (x, id)"):
        ((frame, table),) = source.verbatim(["x"])
        assert len(frame) == len(table) == 0 and table.column_names[:2] == ["x", "id"]


# Folders


def test_folder_values_are_not_changed():
    for store in "007", "12":
        folder = Path(f"in/store={store}/id={LONG}/year=2024")
        folder.mkdir(parents=True)
        pq.write_table(pa.table({"x": [1.0]}), folder / "0.parquet")
    source = Parquet(path="in")
    expected = [{"x": 1.0, "store": store, "id": str(LONG), "year": 2024} for store in ("007", "12")]
    assert copied(source).to_pylist() == source.read().to_dict("records") == expected
    assert pa.concat_tables(map(copied, source.partitions())).to_pylist() == expected


@pytest.mark.parametrize("keys", [[1, 2, None], ["007", "a/b c", None], [date(2024, 1, 1)] * 3, [True] * 3])
def test_a_folder_that_polars_partitioned(keys, monkeypatch):
    monkeypatch.setattr(parquet, "PARTITION_ROWS", 1)
    rows = pl.DataFrame({"key": keys, "x": [1.0, 2.0, 3.0]})
    rows.write_parquet("in", partition_by="key")
    source = Parquet(path="in")
    assert sorted(source.read().x) == [1, 2, 3]
    for table in copied(source), pa.concat_tables(map(copied, source.partitions())):
        assert table.sort_by("x").to_pylist() == rows.to_dicts()


@pytest.mark.parametrize("path", ["lake", "lake/t", "lake/t/data", "lake/t/data/year=2024"])
@pytest.mark.parametrize(
    ("name", "log"),
    [
        ("Delta", "_delta_log/00000000000000000000.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Iceberg", "metadata/00001-9f1c.metadata.json"),
    ],
)
def test_a_table_with_a_log_is_not_plain_parquet(name, log, path):
    for file in Path("lake/t", log), Path("lake/t/data/year=2024/0.parquet"):
        file.parent.mkdir(parents=True)
        pq.write_table(TYPED, file)
    for call in Parquet(path=path).read, Parquet(path=path).partitions:
        with pytest.raises(itr.ItrError, match=name):
            call()


# Identifiers


def test_long_ids_are_never_rounded():
    pq.write_table(TYPED, "t.parquet")
    records = TYPED.select(["id", "account"]).to_pylist()
    Path("t.jsonl").write_text("\n".join(json.dumps(row, default=int) for row in records))
    pl.from_arrow(TYPED.select(["x", "id", "account"])).write_csv("t.csv")
    files = Parquet(path="t.parquet"), JsonLines(path="t.jsonl"), Csv(path="t.csv")
    for source in *files, Frame(frame=TYPED), Frame.recognize(records):
        for frame in source.read(["id", "account"]), pd.concat(source.batches(["id", "account"])):
            assert spelt(frame.id) == [str(LONG), None, str(LONG + 1)]
            assert spelt(frame.account) == [str(LONG), None, str(10**30 + 1)]


@pytest.mark.parametrize("late", ["01234", "+15550100", "+49 151 234 567", "12E3", str(LONG), "A7"])
def test_a_late_code_is_not_altered(late, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    cells = [*map(str, range(1000, 1200)), late, *map(str, range(100))]
    source = csv("x,code\n" + "".join(f"1,{cell}\n" for cell in cells))
    pd.DataFrame({"x": 1, "code": cells}).to_excel("t.xlsx", index=False)
    assert len(list(source.batches())) > 3
    for frame in source.read(), pd.concat(source.batches()), Excel(path="t.xlsx").read():
        assert spelt(frame.code) == cells


def test_a_column_keeps_its_decimal_mark_in_every_block(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    source = csv("a\tb\tx\n" + "0.5\t0.5\t2,5\n" * 150 + "0.5\t0.5\t1,250\n" * 100)
    assert pd.concat(source.batches()).x.astype(float).tolist() == [2.5] * 150 + [1.25] * 100


def test_versions_stay_apart_and_measurements_stay_numbers(monkeypatch):
    versions = ["1.1"] * 200 + ["1.10"] * 200
    source = csv(
        "x,version,price\n" + "".join(f"1,{v},{'2.50' if n else '2.5'}\n" for n, v in enumerate(versions))
    )
    assert source.read().version.tolist() == versions and source.read().price.dtype == float
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    assert spelt(pd.concat(source.batches()).version) == versions


@pytest.mark.parametrize(
    ("others", "is_code"),
    [
        (["north", "south"], False),
        (["F", "M"], False),
        (["TRUE", "FALSE"], False),
        (["1.5", ""], False),
        (["EU", "APAC"], True),
        (["Europe", ""], True),
    ],
)
def test_na_is_missing_unless_the_column_shows_that_it_is_a_code(others, is_code):
    rows = pd.DataFrame({"x": 1, "region": [*others, "NA"] * 20})
    rows.to_excel("t.xlsx", index=False)
    rows.to_parquet("t.parquet")
    for source in csv(rows.to_csv(index=False)), Excel(path="t.xlsx"):
        assert spelt(source.read().region)[2] == ("NA" if is_code else None)
        assert source.read(text=["region"]).region[2] == "NA"
        assert source.model_copy(update={"categories": ("region",)}).read().region[2] == "NA"
    assert Parquet(path="t.parquet").read().region[2] == "NA"


def test_day_first():
    rows = pd.DataFrame({"x": 1, "day": ["02/11/2024", "3.4.2024 9:30", None, "2024-01-31", "01-02-24"]})
    rows.to_excel("t.xlsx", index=False)
    for source in csv(rows.to_csv(index=False), day_first=True), Excel(path="t.xlsx", day_first=True):
        assert spelt(source.read().day) == ["2024-11-02", "2024-04-03 9:30", None, "2024-01-31", "2024-02-01"]
        assert copied(source, ["day"])["day"].to_pylist() == spelt(rows.day)
    assert csv("x,day\n1,02/11/2024\n", day_first=False).read().day[0] == "2024-02-11"
    with pytest.raises(itr.ItrError, match=r"'13/01/2024' in .*data row 2.*month first"):
        csv("x,day\n1,02/11/2024\n1,13/01/2024\n", day_first=False).read()


# Rows


def trial(n=60):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "name": [f"c{number}" for number in range(n)],
            "region": random.choice(["north", "south"], n),
            "age": random.integers(18, 80, n),
            "x": random.normal(5, 1, n).round(3),
        }
    )


def every_route(source):
    return (
        lambda: source.read(["x"]),
        lambda: source.read(),
        lambda: pd.concat(source.batches(["x"])),
        lambda: pd.concat(frame for frame, _ in source.verbatim(["x"])),
    )


@settings(max_examples=150)
@given(
    st.permutations(["name", "region", "age", "x"]),
    st.sampled_from([",", "\t", ";"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.lists(
        st.tuples(
            st.integers(0, 12),
            st.integers(0, 3),
            st.sampled_from(['"{}', '{}"', 'a "{}" b', '"{}"', '"', '"{}" b', '"{}""']),
        ),
        max_size=4,
    ),
)
def test_rows_in_equal_rows_out_or_there_is_an_error(order, delimiter, ending, quotes):
    # Two quotes in the header can make it pass for a title, which a study's column names rule out.
    assume(sum(row == 0 for row, _, _ in quotes) < 2)
    lines = [list(order), *trial(12)[order].astype(str).to_numpy().tolist()]
    for row, column, spelling in quotes:
        lines[row][column] = spelling.format(lines[row][column])
    for read in every_route(csv("".join(delimiter.join(line) + ending for line in lines))):
        with suppress(itr.ItrError):
            assert len(read()) == 12


@pytest.mark.parametrize("place", [0, 1, 2])
def test_quoted_cells_may_hold_line_breaks(place):
    notes = [
        "12 Main St\nSpringfield, IL, 62704",
        'Well, yes, "fine",\n\nthanks, Al, Bo, Cy',
        "a\r\nb\n",
    ] * 20
    rows = trial()[["age", "x"]]
    rows.insert(place, "note", notes)
    source = csv(rows.to_csv(index=False))
    assert source.read().note.tolist() == notes
    assert [len(read()) for read in every_route(source)] == [60] * 4


def refused_everywhere(rows, message):
    rows.to_excel("t.xlsx", index=False)
    for read in *every_route(csv(rows.to_csv(index=False))), Excel(path="t.xlsx").read:
        with pytest.raises(itr.ItrError, match=message):
            read()


def with_row(rows, at, cells):
    return pd.concat([rows[:at], pd.DataFrame([cells], columns=rows.columns), rows[at:]]).astype(object)


@pytest.mark.parametrize(
    "units", [["", "", "years", "kg/m2"], ["text", "text", "(years)", ""], ["", "", "-", "-"]]
)
def test_a_row_of_units_is_refused(units):
    refused_everywhere(with_row(trial(), 0, units), "Data row 1 .*units")


@pytest.mark.parametrize("block", [400, 1 << 24])
@pytest.mark.parametrize("label", ["Total (60)", "TOTAL:", "Sum", "Grand Total", "Subtotal", "Average"])
def test_a_footer_is_refused(label, block, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block)
    rows = trial()
    if block > 400 or label != "Average":
        refused_everywhere(with_row(rows, 60, [label, "all", 1, 2]), "Data row 61 .*holds totals")
        refused_everywhere(with_row(rows[["age", "x", "name"]], 60, [1, 2, label]), "Data row 61 ")
    refused_everywhere(with_row(rows[["age", "x"]], 60, [label, 2]), "Data row 61 ")


def test_subtotals_and_the_totals_of_a_short_table_are_refused():
    rows = trial()
    sums = rows[["age", "x"]][:5].sum().tolist()
    refused_everywhere(with_row(rows, 5, ["Subtotal", "north", *sums]), "Data row 6 ")
    refused_everywhere(with_row(rows, 30, ["North Total", "", 1, 2]), "Data row 31 ")
    refused_everywhere(with_row(rows[:5], 5, ["Total", "north", *sums]), "Data row 6 ")
    refused_everywhere(with_row(rows[:5], 5, ["Mean", "all", *np.divide(sums, 5)]), "Data row 6 ")


def test_units_that_resemble_totals_or_a_header_are_kept():
    rows = trial()
    for innocent in (
        with_row(rows, 60, ["Total", "north", 44, 5.1]),
        with_row(rows, 20, ["Sum", "south", 44, None]),
        with_row(rows, 0, ["c99", "north", "unknown", 5.1]),
        rows.assign(name=["good", "poor", "average"] * 20),
        rows.assign(name=["partial", "subtotal", "total"] * 20)[["name", "x"]],
        rows.assign(name=["good", "poor", "average"] * 20)[["name", "x"]][:3],
    ):
        assert [len(read()) for read in every_route(csv(innocent.to_csv(index=False)))] == [len(innocent)] * 4


# Encodings


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1250", "Łódź Kraków"),
        ("cp1250", "Plzeň Třebíč Budějovice"),
        ("cp1251", "Москва Казань"),
        ("gbk", "北京 上海"),
        ("cp1252", "Orléans Besançon Sète"),
        ("cp1252", "München Gießen"),
        ("cp1252", "Málaga Logroño"),
        ("cp1252", "Tromsø Bærum Umeå"),
        ("cp1252", "José Søren Peña François Zoë Müller"),
        ("cp1252", "€20 “gold”"),
        ("utf-8", "Łódź 北京"),
        ("utf-8-sig", "Łódź"),
        ("utf-16", "Łódź Москва 上海"),
    ],
)
@pytest.mark.parametrize("plain_rows", [0, 20_000])
def test_text_is_read_right(encoding, words, plain_rows):
    cities = ["Paris"] * plain_rows + words.split() * 30
    rows = trial(len(cities)).assign(city=cities)
    assert csv(rows.to_csv(index=False), encoding).read().city.tolist() == cities


@pytest.mark.parametrize("city", ["Sète", "Москва", "北京"])
@pytest.mark.parametrize("rows", [3, 60_000])
def test_a_stray_byte_in_utf8_is_an_error(city, rows):
    content = trial(rows).assign(city=city).to_csv(index=False).encode() + b"c,north,1,2,caf\xe9\n"
    with pytest.raises(itr.ItrError, match="UTF-8"):
        csv(content).read()


# Passwords


@pytest.mark.parametrize("mark", ["/", " ", "@", "#", "?", "@x/", "@x?y=", "/@", ":", "@x:1/"])
@pytest.mark.parametrize(
    "address",
    ["nodriver://me:{}@127.0.0.1/db", "nodriver://me@127.0.0.1:1/db?password={}", "sqlite://me:{}@/db"],
)
def test_no_part_of_a_password_is_shown(address, mark):
    source = Sql(url=address.format(f"hunter{mark}gatherer"), table="t")
    shown = f"{source!r} {source}"
    for call in source.spec, source.read:
        try:
            shown += str(call())
        except itr.ItrError as error:
            shown += str(error)
    assert "hunter" not in shown and "gatherer" not in shown
