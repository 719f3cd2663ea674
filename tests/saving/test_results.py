import datetime
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
from tests.saving.tables import HOSTILE_ARMS, LINEAR, QUICK, customers, patients, staged_study_of, study_of


def run(study, **options):
    return itr.run(study, LINEAR, folds=2, tracking=False, **QUICK | options)


@pytest.fixture(scope="module")
def result():
    costs = dict.fromkeys(HOSTILE_ARMS[1:], 0.1)
    study = study_of(customers(arms=HOSTILE_ARMS), control=HOSTILE_ARMS[0], costs=costs, value=2)
    return run(study, budgets=[0.2, {"count": 50}, {"spend": 5}], gate={"budget": 0.2})


def assert_same(loaded, result):
    for part in ("findings", "diagnostics", "drivers"):
        for name, value in vars(getattr(result, part)).items():
            other = getattr(getattr(loaded, part), name)
            if isinstance(value, pd.DataFrame):
                pd.testing.assert_frame_equal(other, value, check_exact=True)
            else:
                assert other == value
    for part in ("settings", "about", "thresholds", "gate", "notes"):
        assert getattr(loaded, part) == getattr(result, part)
    assert (repr(loaded), loaded.report()) == (repr(result), result.report())


def test_a_loaded_result_is_exactly_the_same(result):
    result.save("result")
    loaded, rows = itr.load_result("result"), customers(seed=1)
    assert_same(loaded, result)
    for budget in (None, 0.2, {"spend": 5}):
        assert loaded.policy(budget=budget).assign(rows).equals(result.policy(budget=budget).assign(rows))


def test_a_staged_result_with_numbered_arms_is_the_same():
    result = run(staged_study_of(patients()), regime="both")
    result.save("result", rows=True)
    loaded = itr.load_result("result")
    assert_same(loaded, result)
    pd.testing.assert_frame_equal(loaded.held_out(stage=1), result.held_out(stage=1))


def test_rows_are_saved_only_when_asked_and_go_when_saved_again_without(result):
    result.save("result", rows=True)
    loaded = itr.load_result("result")
    pd.testing.assert_frame_equal(loaded.held_out(), result.held_out())
    assert loaded.policy(budget=0.37).spec == result.policy(budget=0.37).spec
    result.save("result")
    assert {file.suffix for file in Path("result").glob("[!.]*")} == {".json", ".skops"}
    with pytest.raises(itr.ItrError, match=r"save\(rows=True\)"):
        itr.load_result("result").held_out()


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([f"c{n}" for n in range(600)], name="customer"),
        pd.date_range("2024-01-01", periods=600, tz="Europe/Paris").take([*range(1, 600), 0]),
        pd.MultiIndex.from_arrays([np.arange(600) // 2, ["a", "b"] * 300], names=["home", None]),
        pd.Index([1, "1", 2.5] * 200),
        pd.Index([datetime.date(2024, 1, 1)] * 600),
    ],
)
def test_the_users_index_survives(result, index):
    replace(result, rows=replace(result.rows, index=index)).save("result", rows=True)
    pd.testing.assert_index_equal(itr.load_result("result").rows.index, index)
