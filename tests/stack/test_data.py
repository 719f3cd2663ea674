"""Data, output and saved policies where they live: object stores, Delta tables and databases."""

import gzip
import io
from pathlib import Path

import duckdb
import pandas as pd
import pytest
import sqlalchemy as sa
from deltalake import DeltaTable, write_deltalake

import itrplatform as itr
from itrplatform.addresses import locate
from itrplatform.cli import main
from itrplatform.files import atomic_file

TRIAL = itr.datasets.trial(400)
LINE, QUICK = {"name": "dr", "model": "linear"}, {"outcome_model": "linear", "n_jobs": 1}
ROWS = TRIAL.frame.round(6)


def fingerprint(source):
    return itr.Study(source, **TRIAL.options).fingerprint


def put(address, write):
    with atomic_file(address) as draft:
        write(draft)
    return address


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(arguments))
    return stop.value.code


@pytest.fixture(scope="module")
def policy():
    return itr.fit(TRIAL.study(), LINE, **QUICK)


WRITERS = {
    "t.csv": lambda path: ROWS.to_csv(path, index=False, sep=";"),
    "t.csv.gz": lambda path: ROWS.to_csv(path, index=False),
    "t.csv.zip": lambda path: ROWS.to_csv(path, index=False),
    "t.parquet": ROWS.to_parquet,
    "t.jsonl": lambda path: ROWS.to_json(path, orient="records", lines=True),
    "t.xlsx": lambda path: ROWS.to_excel(path, index=False),
    "t.dta": ROWS.to_stata,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_is_read_from_a_store(lake, name):
    assert fingerprint(put(f"{lake}/{name}", WRITERS[name])) == fingerprint(ROWS)


def test_fsspec_serves_the_stores_that_pyarrow_lacks(policy):
    assert fingerprint(put("memory://trials/t.parquet", ROWS.to_parquet)) == fingerprint(ROWS)
    policy.save("memory://policies/one")
    assert itr.load_policy("memory://policies/one").version == policy.version


def test_a_folder_in_a_store_is_assigned_into_another(lake, policy):
    for region, rows in ROWS.groupby(ROWS.index % 2):
        put(f"{lake}/in/region={region}/part.parquet", rows.to_parquet)
    assert sum(itr.assign_partitions(policy, f"{lake}/in", f"{lake}/out").values()) == len(ROWS)
    written = pd.concat(
        pd.read_parquet(io.BytesIO(each.read_bytes())) for each in locate(f"{lake}/out").iterdir()
    )
    assert written.assigned_arm.tolist() == policy.assign(written).tolist()
    assert set(written.region) == {0, 1}
    with pytest.raises(itr.ItrError, match="inside the data"):
        itr.assign_partitions(policy, f"{lake}/in", f"{lake}/in/out")


def test_the_command_reads_and_writes_a_store(lake):
    data = put(f"{lake}/t.csv", WRITERS["t.csv"])
    assert command("init", data, "-o", "draft.yaml") == 0
    assert data in Path("draft.yaml").read_text()
    Path("study.yaml").write_text(str({"data": data, **TRIAL.options, "learners": [LINE], **QUICK}))
    outputs = ["-o", f"{lake}/result", "--save-policy", f"{lake}/policy", "--report", f"{lake}/report.html"]
    assert command("run", "study.yaml", "--no-tracking", *outputs) == 0
    assert {each.name for each in locate(lake).iterdir()} == {"t.csv", "result", "policy", "report.html"}
    assert command("assign", f"{lake}/result", data, "-o", f"{lake}/arms.csv.gz") == 0
    arms = pd.read_csv(io.BytesIO(gzip.decompress(locate(f"{lake}/arms.csv.gz").read_bytes()))).assigned_arm
    assert arms.tolist() == itr.load_policy(f"{lake}/policy").assign(ROWS).tolist()
    assert command("run", "study.yaml", "-o", "s3://absent-bucket/result") == 2


def test_a_save_replaces_a_save_and_nothing_else(lake, policy):
    other = itr.fit(TRIAL.study(), "policy_tree", **QUICK)
    policy.save(f"{lake}/policy")
    put(f"{lake}/policy/mine.csv", WRITERS["t.csv"])
    other.save(f"{lake}/policy")
    assert itr.load_policy(f"{lake}/policy").version == other.version
    assert len(list(locate(f"{lake}/policy").iterdir())) == 3
    with pytest.raises(itr.ItrError, match="left as it is"):
        policy.save(lake)


def test_credentials_in_an_address_are_never_shown(lake, lake_settings):
    put(f"{lake}/t.csv", WRITERS["t.csv"])
    secret = lake_settings["AWS_SECRET_ACCESS_KEY"]
    signed = lake.replace("s3://", f"s3://lake:{secret}@")
    study = itr.Study(f"{signed}/t.csv", **TRIAL.options)
    result = itr.run(study, LINE, repeats=1, **QUICK)
    assert result.settings["data"]["path"] == f"{lake}/t.csv"
    assert secret not in repr(study.source)
    assert not any(secret.encode() in file.read_bytes() for file in Path().rglob("*") if file.is_file())
    for address in (
        f"{signed}/absent.csv",
        f"{signed}/t.csv?sig={secret}",
        signed.replace("@", "wrong@") + "/t.csv",
    ):
        with pytest.raises(itr.ItrError) as error:
            itr.Study(address, **TRIAL.options)
        assert secret not in str(error.value)


def test_a_delta_table_gives_its_live_rows_and_records_its_version(policy):
    write_deltalake("table", ROWS.assign(shop=(ROWS.index % 3).astype(str)), partition_by="shop")
    DeltaTable("table").delete("x1 > 1")
    study = itr.Study("table", **TRIAL.options)
    write_deltalake("table", ROWS.assign(shop="late"), mode="append")
    assert study.fingerprint == fingerprint(ROWS[ROWS.x1 <= 1])
    settings = itr.evaluate(study, segments=["shop"], tracking=False, **QUICK).settings
    assert settings["data"]["version"] == 1
    assert fingerprint(settings["data"]) == study.fingerprint
    assert fingerprint({"name": "delta", "path": "table", "version": 0}) == fingerprint(ROWS)
    policy.save("policy")
    assert command("assign", "policy", "table", "-o", "arms.csv") == 0
    assert len(pd.read_csv("arms.csv")) == len(ROWS) + (ROWS.x1 <= 1).sum()
    for part, message in (
        ("table/shop=1", "Delta"),
        ({"name": "delta", "path": "table", "version": 9}, "version"),
    ):
        with pytest.raises(itr.ItrError, match=message):
            fingerprint(part)


def test_duckdb_is_a_source_that_is_only_read():
    ROWS.to_parquet("rows.parquet")
    with duckdb.connect("shop.duckdb") as database:
        database.sql("create table trial as from 'rows.parquet'; create sequence counter")
    assert fingerprint("shop.duckdb") == fingerprint(ROWS)
    source = {"name": "duckdb", "path": "shop.duckdb"}
    assert fingerprint(source | {"query": "from trial where x1 > 0 -- some"}) == fingerprint(
        ROWS[ROWS.x1 > 0]
    )
    assert fingerprint(source | {"table": "shop.main.trial"}) == fingerprint(ROWS)
    for wrong in ({"table": "absent"}, {"query": "select * replace (nextval('counter') as x1) from trial"}):
        with pytest.raises(itr.ItrError, match=r"absent|read-only"):
            fingerprint(source | wrong)


def test_postgres_is_only_read_and_takes_a_name_of_three_parts(postgres_url):
    with sa.create_engine(postgres_url).begin() as connection:
        ROWS.to_sql("Three parts", connection, if_exists="replace")
        connection.exec_driver_sql("create sequence if not exists counter")
    source = {"name": "sql", "url": postgres_url}
    assert fingerprint(source | {"table": "postgres.public.Three parts"}) == fingerprint(ROWS)
    with pytest.raises(itr.ItrError, match="read-only"):
        fingerprint(source | {"query": """select *, nextval('counter') from "Three parts\""""})


def test_credentials_in_a_policys_address_are_never_shown(lake, lake_settings, policy):
    secret = lake_settings["AWS_SECRET_ACCESS_KEY"]
    policy.save(signed := lake.replace("s3://", f"s3://lake:{secret}@") + "/champion")
    study = itr.datasets.trial(600, seed=9).study()
    results = [
        itr.run(study, LINE, repeats=1, gate={"versus": signed}, **QUICK),
        itr.evaluate(study, rules={"champion": signed}, baselines=[signed], outcome_model="linear"),
    ]
    for number, result in enumerate(results):
        result.save(f"result{number}")
        assert secret not in f"{result}{result.gate}{result.settings}"
    assert not any(secret.encode() in file.read_bytes() for file in Path().rglob("*") if file.is_file())
