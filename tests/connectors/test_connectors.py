import json
import sqlite3
from datetime import datetime
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sqlalchemy as sa

import itrplatform as itr
from itrplatform.table.connector import open_source
from itrplatform_connectors import delimited, jsonl, parquet, sql, values

TABLE = pd.DataFrame(
    {
        "arm": ["None", "Café", "None", "Café"] * 50,
        "y": [1, 0, 0, 1] * 50,
        "income": [1234.5, np.nan, -12.25, 7.0] * 50,
        "zip": ["01234", "90210", "01234", "10001"] * 50,
    }
)
CLEAN = TABLE.to_csv(index=False)
EUROPEAN = TABLE.to_csv(index=False, sep=";", decimal=",")
NAMES = list(TABLE)


def connector(source):
    return open_source(source, itr.default_registry())


def saved(content, name="t.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return connector(name)


def assert_is_table(frame):
    pd.testing.assert_frame_equal(
        frame.set_axis(NAMES, axis=1), TABLE, check_dtype=False, check_names=False, check_categorical=False
    )


VARIANTS = {
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1234,5", "1.234,5"),
    "sep line": f"sep=;\n{EUROPEAN}",
    "title": f"Spring test,,,\n\nExported,today\n{CLEAN}",
    "headers": CLEAN.replace("arm,y,income", " ARM ,Y,Income"),
    "missing": CLEAN.replace(",,", ",#N/A,"),
    "last delimiter": CLEAN.replace("\n", ",\n"),
    "blank lines": CLEAN.replace("\nNone", "\n  \n\nNone"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_saved_variant_reads_like_the_clean_file(variant):
    assert_is_table(saved(VARIANTS[variant]).read(NAMES))
    assert_is_table(saved(VARIANTS[variant]).read())


def test_empty_rows_are_counted_but_a_row_with_other_cells_stays():
    with pytest.warns(itr.ItrWarning, match="2 empty rows"):
        assert len(saved(CLEAN + ",,,\n,,,\n").read(["income"])) == len(TABLE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "Source: survey\n", "Row 202 .*Source: survey"),
        ('a,b\n1,x\n2,"y\n3,z\n', "never closed"),
        ("a;b\n1;1.234\n2;5.678\n", "'b'.*data row 1.*`decimal`"),
        ("", "empty"),
        (CLEAN + "Total,100,61462.5,\n", "'Total', holds totals"),
    ],
)
def test_an_unclear_file_names_the_cause(content, message):
    with pytest.raises(itr.ItrError, match=message):
        saved(content).read()


WRITERS = {
    "t.csv.gz": lambda path: TABLE.to_csv(path, index=False),
    "t.csv.zip": lambda path: TABLE.to_csv(path, index=False),
    "t.parquet": TABLE.to_parquet,
    "t.xlsx": lambda path: TABLE.to_excel(path, index=False, startrow=2),
    "t.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "t.dta": lambda path: TABLE.to_stata(path, write_index=False, version=118),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format(name):
    with pytest.raises(itr.ItrError, match="no file"):
        connector(name).read()
    WRITERS[name](name)
    assert_is_table(connector(name).read())
    assert list(connector(name).read(["Y"])) == ["y"]
    assert connector(connector(name).spec()).path == str(Path(name).absolute())
    with pytest.raises(itr.ItrError):
        saved(b"\x00damaged", name).read(NAMES)


@pytest.mark.parametrize("frame", [pl.from_pandas(TABLE), pl.from_pandas(TABLE).lazy(), pa.table(TABLE)])
def test_other_frames(frame):
    assert_is_table(connector(frame).read())
    assert connector(frame).spec() == {"name": "frame"}


def test_csv_batches_keep_their_types_and_pass_on_a_late_word(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 500)
    batches = list(saved(EUROPEAN).batches())
    assert len(batches) > 3 and len({tuple(batch.dtypes) for batch in batches}) == 1
    assert_is_table(pd.concat(batches))
    assert pd.concat(saved(CLEAN + "None,1,lots,10001\n").batches()).income[200] == "lots"


@pytest.mark.parametrize(("delimiter", "other"), [("\t", "1"), (";", "0,5")])
def test_a_csv_reads_the_same_whatever_its_blocks(delimiter, other, monkeypatch):
    def outcome(source):
        try:
            column = source.read().x
        except itr.ItrError as error:
            return str(error)
        return column.dtype, list(map(str, column))

    cells = [
        "",
        "7",
        "007",
        "1.1",
        "1.10",
        "1.250",
        "1.000",
        "1,250",
        "2,5",
        "NA",
        "true",
        "word",
        "12345678901234567",
    ]
    for early, late in permutations(cells, 2):
        rows = [("a", "b", "x"), *[(other, other, early)] * 110, *[(other, other, late)] * 110]
        source = saved("".join(delimiter.join(row) + "\n" for row in rows))
        monkeypatch.setattr(delimited, "BLOCK_BYTES", 1 << 24)
        whole = outcome(source)
        monkeypatch.setattr(delimited, "BLOCK_BYTES", 600)
        assert outcome(source) == whole, (early, late)


def test_a_second_look_at_a_column_skips_the_same_empty_rows(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    with pytest.warns(itr.ItrWarning, match="1 empty row") as caught:
        frame = saved("a,b\n" + "1,2\n" * 200 + ",\n3,04\n").read()
    assert len(caught) == 1 and frame.b.tolist() == ["2"] * 200 + ["04"]


def test_a_quote_that_swallows_whole_blocks_is_named(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    with pytest.raises(itr.ItrError, match="never closed"):
        saved("a,b\n" + "1,x\n" * 600 + '2,"y\n' + "1,x\n" * 600).read()


def test_json_columns_are_joined_exactly(monkeypatch):
    monkeypatch.setattr(jsonl, "PIECE_ROWS", 1)
    lines = [
        '{"n": 1, "mixed": 1.5}',
        f'{{"n": 2.5, "id": {2**60 + 1}}}',
        '{"n": NaN, "mixed": "a", "id": 3}',
    ]
    frame = saved("\n".join(lines), "t.jsonl").read()
    assert frame.astype(object).where(frame.notna(), None).to_dict("list") == {
        "n": [1, 2.5, None],
        "mixed": [1.5, None, "a"],
        "id": [None, 2**60 + 1, 3],
    }


def test_a_column_of_python_values_can_be_edited():
    frame = saved('{"x": 1.5}\n{"x": 2.5}', "t.jsonl").read()
    frame.loc[0, "x"] = 0.0
    assert frame.x.tolist() == [0.0, 2.5]


def test_merged_pieces_keep_every_cell(monkeypatch):
    monkeypatch.setattr(jsonl, "PIECE_ROWS", 1)
    columns = {
        "late": [None] * 150 + ["a"] * 50,
        "early": [True] * 50 + [None] * 150,
        "id": [1] * 199 + [2**60 + 1],
        "number": [1] * 100 + [0.5] * 100,
        "mixed": [1] * 100 + ["a"] * 100,
    }
    rows = ({name: cells[at] for name, cells in columns.items() if cells[at]} for at in range(200))
    frame = saved("\n".join(map(json.dumps, rows)), "t.jsonl").read()
    assert frame.astype(object).where(frame.notna(), None).to_dict("list") == columns


def test_times_are_typed_unless_only_some_have_a_zone():
    plain, zoned = datetime(9999, 1, 31, 12), datetime.fromisoformat("2024-01-31T12:00+02:00")
    for cell in plain, zoned:
        column = values.join([values.compact([None, cell])])
        assert column.dtype.kind == "M" and column[1] == cell
    for pieces in [[plain, zoned]], [[plain], [zoned]]:
        assert values.join(list(map(values.compact, pieces))).tolist() == [plain, zoned]


def test_a_partition_has_the_folders_columns_and_opens_no_other_file():
    for store, cells in ("007", {"x": [1]}), ("12", {"x": [2.5], "z": ["a"]}):
        Path(f"folder/store={store}").mkdir(parents=True)
        pd.DataFrame(cells).to_parquet(f"folder/store={store}/0.parquet")
    first, _ = connector("folder").partitions()
    Path("folder/store=12/0.parquet").write_text("damaged")
    for frame in first.read(), connector(first.spec()).read():
        assert list(frame) == ["x", "z", "store"] and frame.x.dtype == float and frame.store[0] == "007"


def test_the_partitions_of_a_folder_make_up_its_rows(monkeypatch):
    monkeypatch.setattr(parquet, "PARTITION_ROWS", 50)
    TABLE.to_parquet("folder", partition_cols=["y"], row_group_size=25)
    source = connector("folder")
    assert len(source.partitions()) == 4
    pd.testing.assert_frame_equal(pd.concat(part.read() for part in source.partitions()), source.read())
    assert source.read(["y"]).y.sum() == 100


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_sql(database, request, monkeypatch):
    url = "sqlite:///t.db" if database == "sqlite" else request.getfixturevalue("postgres_url")
    TABLE.to_sql(
        "Connector test", sa.create_engine(url, poolclass=sa.NullPool), index=False, if_exists="replace"
    )
    monkeypatch.setattr(sql, "BATCH_ROWS", 67)
    monkeypatch.setenv("TRIAL_DB", url)
    table = connector({"name": "sql", "url_env": "TRIAL_DB", "table": "Connector test"})
    assert_is_table(table.read())
    assert [len(batch) for batch in table.batches(["ARM"])] == [67, 67, 66]
    query = """select y, ' :a' as b from "Connector test" where arm like 'N%';"""
    assert connector({"name": "sql", "url": url, "query": query}).read().b.tolist() == [" :a"] * 100
    with pytest.raises(itr.ItrError, match="absent"):
        connector({"name": "sql", "url": url, "table": "absent"}).read()


def test_a_word_in_a_sqlite_number_column_is_passed_on():
    with sqlite3.connect("t.db") as database:
        database.executescript("create table t (x real); insert into t values (1.5), ('lots');")
    assert connector({"name": "sql", "url": "sqlite:///t.db", "table": "t"}).read().x.tolist() == [
        1.5,
        "lots",
    ]


def test_a_password_is_never_shown():
    source = sql.Sql(url="postgresql://me:hunter2@127.0.0.1/db?password=hunter2", table="t")
    assert "hunter2" not in f"{source.spec()} {source!r}"


def test_total_may_be_a_category():
    assert len(saved("cover,y\ntotal,1\npartial,2\ntotal,\n").read()) == 3


def test_a_workbook_names_its_error_cells_and_totals():
    roles = {"treatment": "arm", "control": "None", "outcome": "y", "design": "randomized"}
    TABLE.astype(object).replace({-12.25: "#DIV/0!", "10001": "#REF!", 7.0: "#N/A"}).to_excel(
        "t.xlsx", index=False
    )
    itr.Study("t.xlsx", features=[], **roles)
    for column, message in ("income", "50 rows .*data row 3,.*#DIV/0!"), ("zip", "data row 4,.*#REF!"):
        with pytest.raises(itr.ItrError, match=f"'{column}'.*{message}"):
            itr.Study("t.xlsx", features=[column], **roles)
    pd.concat([TABLE, pd.DataFrame({"arm": ["Summe"], "y": [100]})]).to_excel("t.xlsx", index=False)
    with pytest.raises(itr.ItrError, match="'Summe', holds totals"):
        connector("t.xlsx").read()
