"""What is deployed is what was evaluated, on every route, and nothing of the user's is changed or shown."""

import io
import signal
import subprocess
import sys
import time
from decimal import Decimal
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import itrplatform as itr
from itrplatform_mlflow.pyfunc import NO_BUDGET, ServedPolicy
from tests.defaults.trials import LINEAR, LONG_ID, QUICK, fit, row, study, trial

STUDY_FILE = "data: rows.csv\ntreatment: arm\ncontrol: 0\noutcome: y\ndesign: randomized\ntracking: false\n"
QUICK_FILE = STUDY_FILE + "learners: [{name: dr, model: linear}]\noutcome_model: linear\n"


def customers(units, seed):
    """Every kind of feature bears on the effect."""
    rows, rng = trial(units, seed), np.random.default_rng(seed)
    rows["id"] = LONG_ID + seed * 10_000 + np.arange(units)
    rows["zip"] = rng.choice(["01234", "20500", "00501"], units)
    rows["member"] = rng.random(units) < 0.5
    rows["joined"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, units), "D")
    rows["y"] += rows.arm * (2 * (rows.zip == "01234") - rows.member + (rows.joined.dt.month - 5) / 3)
    return rows.assign(z=rows.z.mask(rng.random(units) < 0.1))


@cache
def deployed(learner):
    """The tree's stored budget falls inside a leaf, so ids decide among tied units."""
    options = {"features": ["x", "z", "zip", "member", "joined"], "id": "id"}
    policy = fit(customers(1500, 0), LINEAR if learner == "dr" else learner, budget=0.15, **options)
    return policy, customers(200, 1)


RETYPINGS = {
    "as they are": lambda rows: rows,
    "all text": lambda rows: rows.astype("string"),
    "objects": lambda rows: rows.astype(object),
    "nullable": lambda rows: rows.convert_dtypes(),
    "Arrow": lambda rows: rows.convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda rows: rows.astype({"zip": "category", "member": "category", "id": "category"}),
    "numbers": lambda rows: rows.astype({"zip": int, "member": float, "x": "float32"}),
    "words": lambda rows: rows.assign(member=np.where(rows.member, "Yes", "no"), joined=rows.joined.dt.date),
}


def by_route(route, policy, rows, command):
    if route == "frame":
        return policy.assign(rows)
    if route == "served":
        return ServedPolicy(policy).predict(rows.to_dict("records"), {"stage": 0, "budget": NO_BUDGET}).arm
    with TemporaryDirectory() as name:
        folder = Path(name)
        if route == "partitions":
            itr.assign_partitions(policy, rows, folder / "out", n_jobs=1)
            return pd.read_parquet(folder / "out").assigned_arm
        policy.save(folder / "policy")
        data = folder / f"rows.{route}"
        if route == "jsonl":
            rows.to_json(data, orient="records", lines=True, date_format="iso")
        else:
            getattr(rows, f"to_{route}")(data, index=False)
        assert command("assign", folder / "policy", data, "-o", folder / "out.csv")[0] == 0
        return pd.read_csv(folder / "out.csv").assigned_arm


@pytest.mark.parametrize("route", ["frame", "served", "partitions", "csv", "jsonl", "parquet"])
@given(
    learner=st.sampled_from(["dr", "policy_tree"]),
    batch=st.lists(st.integers(0, 199), min_size=1, max_size=60, unique=True),
    types=st.sampled_from(list(RETYPINGS)),
)
def test_an_arm_depends_on_neither_batch_nor_route_nor_types(command, route, learner, batch, types):
    policy, rows = deployed(learner)
    arms = by_route(route, policy, RETYPINGS[types](rows.iloc[batch]), command)
    assert arms.tolist() == policy.assign(rows).iloc[batch].tolist()


def columns(cells, kind):
    return st.lists(st.none() | cells, min_size=4, max_size=4).map(lambda some: pa.array(some, kind))


TEXT = st.from_regex(r"\+?0*[0-9]{1,22}(\.10|E3)?|NA|02/11/2024|[a-z][a-z ,\"]{0,6}[a-z]", fullmatch=True)
COPIED = st.one_of(
    columns(st.integers(-(2**63), 2**63 - 1), pa.int64()),
    columns(st.integers(0, 10**30).map(Decimal), pa.decimal128(38, 0)),
    columns(st.dates(), pa.date32()),
    columns(st.booleans(), pa.bool_()),
    columns(TEXT, pa.string()),
)


@given(st.lists(COPIED, min_size=1, max_size=3))
def test_stored_columns_come_out_as_they_went_in(command, copied):
    table = pa.table({"x": [1.0, -1, 2, 0], "z": [0.0] * 4} | {f"c{at}": c for at, c in enumerate(copied)})
    with TemporaryDirectory() as name:
        folder = Path(name)
        pq.write_table(table, folder / "in.parquet")
        plain_policy().save(folder / "policy")
        itr.assign_partitions(plain_policy(), folder / "in.parquet", folder / "out", n_jobs=1)
        command("assign", folder / "policy", folder / "in.parquet", "-o", folder / "out.parquet")
        for output in ("out", "out.parquet"):
            assert pq.read_table(folder / output).drop_columns("assigned_arm").equals(table)


@given(st.lists(TEXT, min_size=1, max_size=30))
def test_typed_cells_come_out_as_they_went_in(command, cells):
    plain_policy().save("policy")
    trial(len(cells)).assign(cell=cells).to_csv("in.csv", index=False)
    assert command("assign", "policy", "in.csv", "-o", "out.parquet")[0] == 0
    assert pq.read_table("out.parquet")["cell"].to_pylist() == cells


@given(st.dictionaries(st.integers(0, 39), st.text("a \",'", max_size=4), max_size=4))
def test_rows_in_equal_rows_out_or_there_is_an_error(command, notes):
    plain_policy().save("policy")
    lines = [f"{at}.5,{notes.get(at, 'fine')},1.25" for at in range(40)]
    Path("in.csv").write_text("\n".join(["x,note,z", *lines]))
    Path("out.parquet").unlink(missing_ok=True)
    if command("assign", "policy", "in.csv", "-o", "out.parquet")[0] == 0:
        assert pd.read_parquet("out.parquet").x.tolist() == [at + 0.5 for at in range(40)]
    else:
        assert not Path("out.parquet").exists()


@pytest.mark.parametrize("label", ["", "All", "合计"])
def test_a_last_row_of_sums_gets_no_arm(command, label):
    plain_policy().save("policy")
    rows = trial(200)[["x", "z"]].round(3)
    pd.concat([rows, rows.sum().to_frame(label).T]).to_csv("in.csv", index_label="id")
    assert "holds totals" in command("assign", "policy", "in.csv")[1]


@cache
def plain_policy():
    return fit()


# Budgets and ties


def test_a_stored_budget_is_met_among_tied_units_with_no_id():
    rows = trial(3000).assign(x=lambda rows: rows.x > 0)
    rows["y"] = rows.arm * (2 * rows.x - 1) + rows.z
    policy = fit(rows, features=["x"], budget=0.2)
    assert policy.assign(rows).mean() == pytest.approx(0.2, abs=0.02)
    alone = [policy.assign(pd.DataFrame({"x": [True]})).item() for _ in range(400)]
    assert np.mean(alone) == pytest.approx(0.4, abs=0.13)


def test_ties_with_no_id_survive_rounding():
    rows = trial(2000)
    policy = fit(rows, "policy_tree", budget=0.1)
    assert (policy.assign(rows) == policy.assign(pd.read_json(io.StringIO(rows.to_json())))).all()


def test_a_stored_budget_gives_way_to_the_one_evaluated():
    later = trial(3000, seed=1)
    result = itr.evaluate(study(later), scores={"old": fit(budget=0.1)}, budgets=0.3, **QUICK)
    assert row(result, "share", arm=1).estimate == pytest.approx(0.1, abs=0.03)
    assert row(result, "share", arm=1, budget=0.3).estimate == pytest.approx(0.3)
    assert result.policy("old", budget=0.3).assign(later).mean() == pytest.approx(0.3, abs=0.01)


def test_a_stored_count_reads_as_a_rate_and_is_never_clearly_passed():
    policy = fit(budget={"count": 100})
    assert "10% of units" in repr(policy)
    with pytest.raises(itr.ItrError, match=r'budget=\{"count": 100\}.*share'):
        policy.assign(trial(5000, seed=1))
    assert policy.assign(trial(5000, seed=1), budget={"count": 100}).sum() == 100


@pytest.mark.parametrize("gap", [None, "None", ""])
def test_a_feature_that_arrives_empty_is_refused(gap):
    with pytest.raises(itr.ItrError, match="'x' is empty"):
        plain_policy().assign(trial(500).assign(x=gap))


def test_a_date_is_read_as_in_training_whatever_its_batch():
    policy = fit(customers(600, 0), features=["joined"])
    with pytest.raises(itr.ItrError, match="02/11/2024"):
        policy.assign(pd.DataFrame({"joined": ["02/11/2024", "12/31/2024"] * 20}))


def test_a_gap_among_long_codes_changes_no_other_row():
    rows = trial().assign(code=lambda rows: pd.Categorical(LONG_ID + (rows.x > 0)))
    policy, codes = fit(rows, features=["code"]), [LONG_ID, LONG_ID + 1] * 20
    assert policy.assign([{"code": code} for code in [*codes, None]])[:-1].tolist() == [0, 1] * 20


def test_each_policy_explores_its_own_share_of_consecutive_long_ids(command):
    rows, explored = trial(3000).assign(id=LONG_ID + np.arange(3000)), []
    rows.to_parquet("rows.parquet")
    for seed in (1, 2):
        policy = fit(trial(seed=seed).assign(id=range(1000)), id="id")
        policy.save("policy")
        command("assign", "policy", "rows.parquet", "--explore", 0.2, "-o", "out.parquet")
        explored.append(pd.read_parquet("out.parquet").assigned_arm != policy.assign(rows))
    assert np.mean(explored, axis=1) == pytest.approx([0.1, 0.1], abs=0.02)
    assert (explored[0] & explored[1]).mean() < 0.025


def test_a_withheld_verdict_saves_no_policy(command):
    trial().assign(z=lambda rows: rows.z + 2 * rows.arm).to_csv("rows.csv", index=False)
    Path("study.yaml").write_text(QUICK_FILE + "features: [x, z]")
    assert command("run", "study.yaml", "--save-policy", "policy", "-o", "result")[0] == 3
    assert not Path("policy").exists()
    assert "recommends no policy" in command("assign", "result", "rows.csv")[1]


# Files and secrets


def test_saving_again_removes_only_what_the_earlier_save_listed():
    plain_policy().save("policy")
    mine = [Path("policy", name) for name in ("export-2024010112000000.csv", "rows-2024010112000000.parquet")]
    for file in mine:
        file.write_text("mine")
    fit(trial(seed=1)).save("policy")
    assert all(map(Path.exists, mine))
    assert len(list(Path("policy").glob("rules-*"))) == 1


def test_no_output_lands_in_the_input(command):
    Path("in").mkdir()
    trial().to_parquet("in/0.parquet")
    plain_policy().save("policy")
    assert "inside the data" in command("assign", "policy", "in", "-o", "in/0.parquet")[1]
    with pytest.raises(itr.ItrError, match="inside the data"):
        itr.assign_partitions(plain_policy(), "in", "in/arms")


def test_the_callers_frame_is_left_alone():
    rows = trial()
    itr.assign_partitions(plain_policy(), rows, "out")
    assert rows.equals(trial())


def test_rare_text_is_used_but_never_stored():
    rows = trial().assign(note=[f"call 555-01{at // 5:03}" for at in range(1000)])
    result = itr.run(study(rows, features=["x", "note"]), [LINEAR, "policy_tree"], **QUICK)
    result.save("result")
    assert "555-01" not in Path("result/result.json").read_text() + result.report()


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:se/cret@db/x",
        "mysql://me:se cret@db",
        "https://secret@host",
        "https://h?api_key=secret",
    ],
)
def test_no_message_shows_a_password(address):
    with pytest.raises(itr.ItrError) as error:
        itr.run(study(trial()), LINEAR, seed=address)
    assert "cret" not in str(error.value)


def test_a_terminated_command_leaves_no_rows_behind():
    plain_policy().save("policy")
    pd.concat([trial(10_000)] * 200).to_parquet("rows.parquet")
    arguments = ["assign", "policy", "rows.parquet", "-o", "out.csv.gz"]
    with subprocess.Popen([sys.executable, "-m", "itrplatform", *arguments]) as process:
        while process.poll() is None and not list(Path().glob(".itr-draft*")):
            time.sleep(0.01)
        time.sleep(0.2)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM
    assert {file.name for file in Path().iterdir()} == {"policy", "rows.parquet"}


# Rough edges


def test_a_full_standard_output_is_a_message():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "itrplatform", "schema"], stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 2
    assert b"Traceback" not in done.stderr


def test_a_bad_report_name_is_found_before_the_data_are_read(command):
    Path("study.yaml").write_text(QUICK_FILE + "features: [x]")
    assert "End the name with .html" in command("run", "study.yaml", "--report", "report.pdf")[1]


def test_init_proposes_no_id_as_the_outcome(command):
    trial().drop(columns="y").assign(user_id=range(1000)).to_csv("rows.csv", index=False)
    command("init", "rows.csv", "-o", "study.yaml")
    stated = [line.partition("#")[0] for line in Path("study.yaml").read_text().splitlines()]
    assert not any(line.startswith("outcome: ") and line[9:].strip() for line in stated)
    assert all("user_id" not in line or line.startswith("id:") for line in stated)
