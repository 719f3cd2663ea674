"""Policies and results that released commits saved: format 1 by b6e446b, and format 2 by 63e5c0b."""

import json
from pathlib import Path

import pandas as pd
import pytest

import itrplatform as itr
from tests.saving.make_fixtures import describe_policy, list_built_in, to_json_values

VERSION_1 = Path(__file__).with_name("version_1")
VERSION_2 = Path(__file__).with_name("version_2")
EXPECTED_1 = json.loads((VERSION_1 / "expected.json").read_text())
EXPECTED_2 = json.loads((VERSION_2 / "expected.json").read_text())
ROWS_1 = pd.read_parquet(VERSION_1 / "rows.parquet")
ROWS_2 = pd.read_parquet(VERSION_2 / "rows.parquet")


def load_and_save_again(directory):
    itr.load_policy(directory).save("again")
    return itr.load_policy("again")


def assert_policy_unchanged(policy, expected):
    actual = describe_policy(policy, ROWS_2)
    if policy.spec.threshold is None:
        assert actual == expected
        return
    assert (actual["version"], actual["arms"]) == (expected["version"], expected["arms"])
    # Exploration keeps a stored budget by giving the control to some units that did not explore.
    (arms,) = expected["arms"]
    explored_arms = ([arm for arm, _ in each["exploring"][0]] for each in (actual, expected))
    for planned_arm, actual_arm, expected_arm in zip(arms, *explored_arms, strict=True):
        assert actual_arm == expected_arm or (expected_arm, actual_arm) == (planned_arm, policy.arms()[0])


@pytest.mark.parametrize("name", EXPECTED_1["arms"])
def test_version_1_policy_keeps_arms_version_and_exploration(name):
    policy = load_and_save_again(VERSION_1 / name)
    for stage, arms in enumerate(EXPECTED_1["arms"][name]):
        assert len(set(arms)) > 1
        assert to_json_values(policy.assign(ROWS_1, stage=stage)) == arms
    assert_policy_unchanged(policy, EXPECTED_2["version_1_policies"][name])


@pytest.mark.parametrize("name", EXPECTED_2["policies"])
def test_version_2_policy_keeps_arms_version_and_exploration(name):
    assert_policy_unchanged(load_and_save_again(VERSION_2 / name), EXPECTED_2["policies"][name])


def test_fixtures_cover_every_built_in_learner_and_model():
    kinds = ("learner", "model")
    names = {f"{kind}_{name}" for kind in kinds for name in list_built_in(kind, f"itrplatform_{kind}s")}
    assert names <= EXPECTED_2["policies"].keys()


def test_version_1_result_loads_completely():
    result = itr.load_result(VERSION_1 / "result")
    assert result.verdict.text == EXPECTED_1["verdict"]
    assert result.table().estimate.tolist() == EXPECTED_1["estimates"]
    assert result.held_out().arm.tolist() == EXPECTED_1["held_out"]
    assert result.policy(budget=0.3).assign(ROWS_1).tolist() == EXPECTED_1["result_arms"]
    assert "<html" in result.report()


@pytest.mark.parametrize("name", EXPECTED_2["results"])
def test_version_2_result_loads_completely(name):
    expected = EXPECTED_2["results"][name]
    itr.load_result(VERSION_2 / f"result_{name}").save("again")
    result = itr.load_result("again")
    assert result.verdict.text == expected["verdict"]
    assert to_json_values(result.table()) == expected["table"]
    assert to_json_values(result.impact().loc[:, :"outcome"]) == expected["impact"]
    assert {name: policy.version for name, policy in result.policies.items()} == expected["versions"]
    if "policy" in expected:
        policy = result.policy(expected["policy_name"]) if name == "gate_failed" else result.policy()
        assert_policy_unchanged(policy, expected["policy"])
    assert "<html" in result.report()
    assert result.about["name"] in str(result)
