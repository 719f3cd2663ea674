"""The allowlist, the manual's table of it, and a slice of the combination benchmark."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

import itrplatform as itr
from benchmarks.combinations.process import Process
from benchmarks.combinations.runner import LEARNER, get_options, run_studies
from benchmarks.combinations.scenarios import SWITCHES, are_compatible, list_scenarios
from itrplatform.study.combinations import FEATURE_LABELS, GENERAL_FEATURES, RESTRICTIONS, is_allowed
from itrplatform.study.spec import StudySpec

SCENARIOS = list_scenarios()


def test_every_feature_is_labelled_and_classified_once():
    assert GENERAL_FEATURES.isdisjoint(RESTRICTIONS)
    assert GENERAL_FEATURES | RESTRICTIONS.keys() == FEATURE_LABELS.keys()
    assert all(each.partners <= FEATURE_LABELS.keys() for each in RESTRICTIONS.values())
    assert not is_allowed("a new feature", "weights")


def test_every_study_option_is_feature_or_needs_none():
    covered_by_other_names = {"design", "missing", "value", "probabilities", "horizon", "measure", "periods"}
    universal = {"outcome", "treatment", "control", "features", "confounders", "minimize", "id"}
    descriptive = {"population", "currency", "name"}
    assert (
        StudySpec.model_fields.keys() - FEATURE_LABELS.keys()
        == covered_by_other_names | universal | descriptive
    )


@pytest.mark.parametrize("feature", RESTRICTIONS)
def test_manual_lists_rejected_features(feature):
    page = (Path(__file__).parents[2] / "docs" / "designs.md").read_text("utf-8")
    rejected = [
        label
        for other, label in FEATURE_LABELS.items()
        if other != feature and not is_allowed(feature, other)
    ]
    assert f"| {FEATURE_LABELS[feature]} | {', '.join(rejected)} |" in page


def test_scenarios_cover_every_allowed_pair():
    for pair in combinations(SWITCHES, 2):
        assert any(set(pair) <= scenario for scenario in SCENARIOS) == are_compatible(*pair)


@pytest.mark.parametrize(
    "pair", [("stages", "event"), ("stages", "budget"), ("adaptive", "cluster"), ("target", "allowed")]
)
def test_other_pair_is_rejected_by_name_before_fitting(pair):
    process = Process(frozenset(pair))
    progress = []
    with pytest.raises(itr.ItrError, match="Cannot combine") as error:
        study = process.draw_study(np.random.default_rng(0))
        options = get_options(process) | {"budgets": process.budget, "tracking": False}
        itr.run(study, LEARNER, progress=lambda *event: progress.append(event), **options)
    assert all(re.search(name, str(error.value)) for name in pair)
    assert not progress


@pytest.mark.parametrize("index", [1, 2, 15])
def test_scenario_estimates_are_near_true_values(index):
    z_scores = run_studies(SCENARIOS[index], [0]).z_score.dropna()
    assert len(z_scores) >= 6
    assert z_scores.abs().max() < 3.5
