"""`to_sql` on real databases: the arms of `assign`, or an error."""

import sqlite3
import unicodedata
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from functools import cache

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pymysql
import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

import itrplatform as itr

pytestmark = pytest.mark.filterwarnings("ignore::itrplatform.ItrWarning")

N = 600
NAME, PERMISSION = "a\"b's `50%` :x \\ y", "may 'send'"
ARMS = ["a'b", "50% (né)", 'back\\slash :c "d"']
DAYS = pd.date_range("2024-02-26", periods=8)
FEATURES = {
    "number": [-1.5, 0.0, 1e-7, 0.6, 0.8, 2.0, 1e17, None],
    "category": ["a'b", "50% (new)", 'a"b', "c\\d", " :e ", "É", "é", "e", "Việt Nam", None],
    "coded": pd.Categorical([1, 2, 3, 10, 20, None]),
    "zip": ["01234", "00501", "10001", "94110", None],
    "long code": pd.Categorical([str(10**17 + each) for each in (1, 2, 4000, 8000)]),
    "region": ["NA", "EU", "Asia", None],
    "version": pd.Categorical(["1.1", "1.10", "2.0", "true"]),
    "boolean": pd.array([True, False, None]),
    "yes and no": ["Yes", "no", "NO", None],
    "date": [*DAYS, None],
    "date as text": [*DAYS.strftime("%Y-%m-%d"), None],
    "moment": [*pd.date_range("2024-02-28 18:00", periods=8, freq="3h", tz="UTC"), None],
}
ERRORS = (sqlite3.OperationalError, duckdb.Error, psycopg.Error, pymysql.Error)


@dataclass
class Database:
    name: str
    cursor: object
    dialects: tuple

    def store(self, cells, kind="TEXT", permissions=None, name=NAME, permission_kind="BOOLEAN"):
        quote = "`" if self.name == "mysql" else '"'
        mark = "?" if self.name in ("sqlite", "duckdb") else "%s"
        first, second = (quote + each.replace(quote, quote * 2) + quote for each in (name, PERMISSION))
        self.cursor.execute("DROP TABLE IF EXISTS units")
        self.cursor.execute(
            f"CREATE TEMPORARY TABLE units (place INTEGER, {first} {kind}, {second} {permission_kind})"
        )
        rows = zip(range(len(cells)), cells, permissions or [True] * len(cells), strict=True)
        marks = ", ".join([f"({mark}, {mark}, {mark})"] * len(cells))
        self.cursor.execute(f"INSERT INTO units VALUES {marks}", [cell for row in rows for cell in row])

    def arms(self, policy, dialect, **options):
        self.cursor.execute(f"SELECT {policy.to_sql(dialect, **options)} FROM units ORDER BY place")
        return [arm for (arm,) in self.cursor.fetchall()]

    def agrees(self, policy, cells, kind="TEXT", read=None, dialects=None):
        self.store(cells, kind)
        expected = assigned(policy, cells if read is None else read)
        for dialect in dialects or self.dialects:
            assert self.arms(policy, dialect) == expected


@pytest.fixture(scope="module", params=["sqlite", "duckdb", "postgresql", "mysql", "mysql in ANSI mode"])
def database(request):
    name = request.param.split()[0]
    if name == "sqlite":
        connection = sqlite3.connect(":memory:")
    elif name == "duckdb":
        connection = duckdb.connect()
    else:
        url = request.getfixturevalue("mysql_url" if name == "mysql" else "postgres_url")
        engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
        connection = engine.raw_connection()
    with closing(connection):
        cursor = connection.cursor()
        if name in ("postgresql", "duckdb"):
            cursor.execute("SET TIME ZONE 'Asia/Kolkata'")
        if "ANSI" in request.param:
            cursor.execute("SET sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'")
        yield Database(name, cursor, (name,) if name == "mysql" else (name, None))


def assigned(policy, cells):
    cells = cells if isinstance(cells, np.ndarray) else pd.Series(cells, dtype=object)
    return policy.assign(pd.DataFrame({NAME: cells, PERMISSION: True})).tolist()


def fit(values, seed=0, arms=ARMS, name=NAME):
    random, values = np.random.default_rng(seed), pd.Series(values)
    which, arm = random.integers(len(values), size=N), random.integers(len(arms), size=N)
    best = random.permutation(np.arange(len(values)) % len(arms))
    rows = pd.DataFrame({name: values.take(which).reset_index(drop=True), PERMISSION: random.random(N) < 0.8})
    arm = np.where(rows[PERMISSION] | (arm != 1), arm, 0)
    study = itr.Study(
        rows.assign(arm=np.array(arms)[arm], y=(arm == best[which]) + random.normal(0, 0.1, N)),
        treatment="arm", control=arms[0], outcome="y", features=[name], design="randomized",
        allowed={arms[1]: PERMISSION},
    )  # fmt: skip
    return itr.fit(study, {"name": "policy_tree", "depth": 4}, outcome_model="linear", n_jobs=1)


@cache
def fitted(kind, seed=0):
    return fit(FEATURES[kind], seed)


def as_text(kind):
    return [None if pd.isna(cell) else str(cell) for cell in FEATURES[kind]]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("kind", FEATURES)
def test_any_feature_may_be_stored_as_text(database, kind, seed):
    policy, cells = fitted(kind, seed), as_text(kind)
    assert len(set(assigned(policy, cells))) > 1
    database.agrees(policy, [*cells, "", "NA", " null ", *(f"  {cell} " for cell in cells if cell)])
    database.agrees(policy, [f"\t{cell}\r\n" for cell in cells if cell], dialects=[database.name])


def test_numbers_of_any_type(database):
    policy, tenths = fitted("number"), [Decimal(each) / 10 for each in range(-20, 25)]
    assert "0.7" in str(policy)
    numbers = [*map(float, tenths), np.nextafter(0.7, 0).item(), 1e-7, 1e17, None]
    database.agrees(policy, numbers, "DOUBLE PRECISION")
    database.agrees(policy, [-2, 0, 1, 2, 10**17, None], "BIGINT")
    database.agrees(policy, list(map(str, tenths)), "DECIMAL(38, 25)", read=tenths)
    single = np.array(tenths, np.float32)
    database.agrees(policy, single.tolist(), "FLOAT4", read=single)
    database.agrees(policy, ["10", "9", "+1", "1.", ".7", "-.5E1", "007", "7e-1", "None", "-"])
    if database.name != "mysql":
        database.agrees(policy, [np.nan, 1.0], "DOUBLE PRECISION")


@pytest.mark.parametrize("seed", [0, 1])
def test_categories_differ_by_case_and_accent(database, seed):
    decomposed = [unicodedata.normalize("NFD", each) for each in ("é", "É", "Việt Nam")]
    cells = [*as_text("category"), *decomposed, "E", "è", "A'B", "cd", "Việt\xa0Nam", "unseen", "北京"]
    policy = fitted("category", seed)
    database.agrees(policy, cells)
    if database.name == "postgresql":
        options = "provider = icu, locale = 'und-u-ks-level1', deterministic = false"
        database.cursor.execute(f"CREATE COLLATION IF NOT EXISTS pg_temp.loose ({options})")
    loose = {"postgresql": "COLLATE pg_temp.loose", "mysql": "CHARACTER SET utf8mb3"}
    kind = f"VARCHAR(20) {loose.get(database.name, 'COLLATE NOCASE')}"
    database.agrees(policy, cells, kind, dialects=[database.name])
    right_or_refused(database, policy, cells, kind)


@pytest.mark.parametrize("kind", ["INTEGER", "DOUBLE PRECISION", "DECIMAL(8, 2)", "DECIMAL(8, 0)"])
def test_codes_stored_as_numbers(database, kind):
    database.agrees(fitted("coded"), [1, 2, 3, 10, 20, 99, None], kind)
    database.agrees(fitted("zip"), [1234, 501, 10001, 94110, 7, None], kind, dialects=[database.name])
    right_or_refused(database, fitted("zip"), [1234, 501], kind)


def test_long_codes_keep_every_digit(database):
    codes = [10**17 + each for each in (1, 2, 3, 4000, 4001, 8000, 8001)]
    for kind in ("BIGINT", "DECIMAL(20, 0)"):
        database.agrees(fitted("long code"), codes, kind)


def test_flags_of_any_type(database):
    policy = fitted("boolean")
    database.agrees(policy, [True, False, None], "BOOLEAN")
    for kind in ("SMALLINT", "FLOAT4", "DECIMAL(3, 2)", *["BIT(1)"] * (database.name == "mysql")):
        database.agrees(policy, [1, 0, None], kind)
    database.agrees(policy, ["Y", "n", "ON", "off", "T", "f", "1.00", "0", "none"], "CHAR(6)")


@pytest.mark.parametrize("kind", ["date", "moment"])
def test_dates_of_any_type(database, kind):
    policy, start = fitted(kind), datetime(2024, 2, 25)
    moments = [start + timedelta(hours=hours, microseconds=-us) for hours in range(200) for us in (0, 1)]
    days, mysql = sorted({each.date() for each in moments}), database.name == "mysql"
    database.agrees(policy, [*map(str, days), None], "DATE", read=[*days, None])
    database.agrees(policy, list(map(str, moments)), "DATETIME(6)" if mysql else "TIMESTAMP", read=moments)
    for hours in (0, -11, 5.75):
        zoned = [each.astimezone(timezone(timedelta(hours=hours))).isoformat() for each in moments]
        database.agrees(policy, [each.replace("+00:00", "Z") for each in zoned])
        if not mysql:
            database.agrees(policy, zoned, "TIMESTAMPTZ")


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("number", ["many", "1,5", "12 kg", "1.2.3", "1..2", "--1", "1e", "e1", "+", "0x10", "1_0", "1e999"]),
        ("number", ["inf", "Infinity", "2024-01-01"]),
        ("boolean", ["maybe", "2", "0.5", "ñ"]),
        ("date", ["soon", "20240228", "02/03/2024", "2024-02-30", "2023-02-29", "0000-00-00", "2024-13-01"]),
        ("date", ["2024-02-28 25:00", "2024-02-28 10:00:00 EST", "2024-02-28 10:00:00 PM"]),
    ],
)
def test_a_value_that_cannot_be_read_is_an_error(database, kind, cells):
    for cell in cells:
        database.store([None, cell])
        for dialect in database.dialects:
            with pytest.raises(ERRORS, match="must hold|range" if dialect else None):
                database.arms(fitted(kind), dialect)


@pytest.mark.parametrize("kind", ["number", "category", "boolean", "date"])
def test_an_absent_column_is_an_error(database, kind):
    database.store([None], name="renamed")
    for dialect in database.dialects:
        with pytest.raises(ERRORS):
            database.arms(fitted(kind), dialect)


def test_a_level_may_have_its_columns_name(database):
    cells = ["mobile", "desktop", "tablet"]
    policy = fit(cells, name="mobile")
    expected = policy.assign(pd.DataFrame({"mobile": cells, PERMISSION: True})).tolist()
    for dialect in database.dialects:
        database.store(cells, name="mobile")
        assert database.arms(policy, dialect) == expected
        database.store(cells, name="renamed")
        with pytest.raises(ERRORS):
            database.arms(policy, dialect)


def test_an_arm_needs_its_permission(database):
    policy, cells = fitted("coded"), [1, 2, 3, 10, 20, None] * 2
    permissions = ["yes"] * 6 + ["0"] * 6
    expected = policy.assign(pd.DataFrame({NAME: cells, PERMISSION: permissions})).tolist()
    assert expected[:6] != expected[6:]
    for dialect in database.dialects:
        database.store(cells, "INTEGER", permissions, permission_kind="TEXT")
        assert database.arms(policy, dialect) == expected
        database.store([1], "INTEGER", [None])
        with pytest.raises(ERRORS):
            database.arms(policy, dialect)


def test_the_arm_of_an_earlier_stage(database):
    random = np.random.default_rng(0)
    first, second = random.choice(["Mail", "Café", "1"], N), random.integers(2, size=N)
    rows = pd.DataFrame({"x": random.normal(size=N), "first": first, "second": second})
    rows["y"] = second * np.where(first == "Mail", -1, 1) + random.normal(0, 0.1, N)
    stages = [
        itr.Stage(treatment="first", control="1", features=["x"]),
        itr.Stage(treatment="second", control=0, features=[]),
    ]
    study = itr.Study(rows, stages=stages, outcome="y", design="randomized")
    policy = itr.fit(study, {"name": "policy_tree", "depth": 1}, outcome_model="linear", n_jobs=1)
    for dialect in database.dialects:
        database.store(["Mail", " MAIL", "café", "1.0"], name="first")
        assert database.arms(policy, dialect, stage=1) == [0, 0, 1, 1]
        for cell in ("post", None):
            database.store([cell], name="first")
            with pytest.raises(ERRORS):
                database.arms(policy, dialect, stage=1)


def right_or_refused(database, policy, cells, kind="TEXT"):
    database.store(cells, kind)
    try:
        expected = assigned(policy, cells)
    except itr.ItrError:
        expected = "an error"
    for dialect in database.dialects:
        try:
            arms = database.arms(policy, dialect)
        except ERRORS:
            continue
        assert arms == expected


@st.composite
def stray_cells(draw):
    kind = draw(st.sampled_from(list(FEATURES)))
    padding = st.sampled_from(["", "", "", " ", "\t", "\n", "\xa0", "\u3000", "\x1f", "0", "+", ".0", "Z"])
    known = st.sampled_from([cell for cell in as_text(kind) if cell])
    others = ["1", "01", "1234", "1.100", "2", "TRUE", "y", "n/a", "Vie\u0323\u0302t Nam", "Viê\u0323t Nam"]
    core = known | known.map(str.swapcase) | st.sampled_from(others) | st.text("01.e+-", max_size=5)
    return fitted(kind, draw(st.integers(0, 1))), draw(padding) + draw(core) + draw(padding)


@settings(max_examples=150)
@given(stray_cells())
def test_no_text_gets_a_wrong_arm(database, case):
    policy, cell = case
    right_or_refused(database, policy, [cell])


@pytest.mark.parametrize("arms", [[False, True], [-1, 1], [0.5, 1.5]])
def test_labels_that_are_not_text_are_kept(database, arms):
    database.agrees(fit([1, 2, 3, 4], arms=arms), [1, 2, 3, 4], "INTEGER")


def test_a_tree_with_no_test(database):
    rows = pd.DataFrame({NAME: 1.0, "arm": ARMS * 50}).assign(y=lambda rows: 1.0 * (rows.arm == ARMS[2]))
    rows["y"] += np.random.default_rng(0).normal(0, 0.1, len(rows))
    study = itr.Study(
        rows, treatment="arm", control=ARMS[0], outcome="y", features=[NAME], design="randomized"
    )
    policy = itr.fit(study, "policy_tree", outcome_model="linear", n_jobs=1)
    database.agrees(policy, [1.0], "FLOAT4")
    if database.name == "mysql":
        for each in (policy, fitted("number"), fitted("category")):
            with pytest.raises(pymysql.ProgrammingError):
                database.arms(each, None)


def test_a_saved_tree_keeps_its_rules():
    policy = fitted("date")
    policy.save("policy")
    loaded = itr.load_policy("policy")
    assert "2024-0" in str(loaded)
    assert (str(loaded), loaded.to_sql()) == (str(policy), policy.to_sql())


@pytest.mark.parametrize("dialect", ["postgres", "mssql", "oracle", "mariadb", "snowflake"])
def test_an_untested_dialect_is_refused(dialect):
    with pytest.raises(itr.ItrError, match=f"{dialect}.*Choose from 'sqlite', 'postgresql'"):
        fitted("coded").to_sql(dialect)
