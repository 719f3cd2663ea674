from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import ClassVar

import joblib
import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
from itrplatform.scores import SCORERS

LINEAR = {"name": "dr", "model": "linear"}


@dataclass(frozen=True)
class Constant:
    effect: np.ndarray

    def effects(self, values):
        return np.tile(self.effect, (len(values), 1))


class Fussy(itr.Learner):
    name = "fussy"
    supports_several_arms = False
    supports_weights = False

    def fit(self, decision, seed):
        raise AssertionError("the check must come before any fitting")


@pytest.mark.parametrize("folds", [2, 5, 9])
def test_a_folds_outcomes_never_reach_its_scores(trial, study_of, quick, folds):
    trial["fold"] = np.arange(len(trial)) % folds
    trial["y"] = (trial.y > 0).astype(float)
    noisy = trial.assign(y=trial.y.where(trial.fold != 1, np.random.default_rng(1).normal(size=len(trial))))
    clean, changed = (
        itr.run(study_of(frame, design="observational"), LINEAR, folds="fold", propensity="logistic", **quick)
        for frame in (trial, noisy)
    )
    own = trial.fold == 1
    assert (clean.held_out().fold == trial.fold).all()
    assert (clean.held_out().score[own] == changed.held_out().score[own]).all()
    assert (clean.held_out().score[~own] != changed.held_out().score[~own]).any()


def test_row_order_index_and_workers_change_nothing(trial, study_of, quick):
    shuffled = trial.sample(frac=1, random_state=3).rename(index="unit {}".format)
    first = itr.run(study_of(trial), LINEAR, budgets=[0.3], **quick)
    second = itr.run(study_of(shuffled), LINEAR, budgets=[0.3], **quick | {"n_jobs": 2})
    pd.testing.assert_frame_equal(first.table(), second.table(), check_exact=True)
    assert second.held_out().index.equals(shuffled.index)
    assert (
        second.held_out().loc[first.held_out().index.map("unit {}".format)].score
        == first.held_out().score.to_numpy()
    ).all()


def test_processes_and_concurrent_runs_give_the_same_table(trial, study_of, quick):
    def table(_=None):
        return itr.run(study_of(trial), LINEAR, **quick | {"n_jobs": 2}).table()

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(table, range(2))
    with joblib.parallel_config("loky"):
        third = table()
    pd.testing.assert_frame_equal(first, second, check_exact=True)
    pd.testing.assert_frame_equal(first, third, check_exact=True)


def test_more_learners_refit_no_nuisance_model(trial, study_of, quick):
    class Counting(itr.Model):
        fits: ClassVar[list] = []

        def fit(self, examples, seed):
            self.fits.append(seed)
            return itr.default_registry().resolve(itr.Model, "linear").fit(examples, seed)

    learners = [LINEAR, {"name": "r", "model": "linear"}, {"name": "transformed_outcome", "model": "linear"}]
    itr.run(study_of(trial), learners, **quick | {"outcome_model": Counting()})
    repeats, pairs_of_folds, arms = 3, 10, 3
    assert len(Counting.fits) == repeats * pairs_of_folds * arms


def test_minimizing_is_negating(trial, study_of, quick):
    lower = itr.run(study_of(trial, minimize=True), LINEAR, **quick)
    negated = itr.run(study_of(trial.assign(y=-trial.y)), LINEAR, **quick)
    pd.testing.assert_series_equal(lower.policy().assign(trial), negated.policy().assign(trial))
    pd.testing.assert_frame_equal(lower.policy().effects(trial), -negated.policy().effects(trial))
    sign = np.where(lower.table().metric.isin(["ate", "pav"]), -1, 1)
    np.testing.assert_allclose(lower.table().estimate, sign * negated.table().estimate)


def test_the_policy_finds_the_true_rule(trial, study_of, quick):
    result = itr.run(study_of(trial, arms=["mail"]), LINEAR, **quick)
    assert result.verdict.personalize
    assert (result.policy().assign(trial) == np.where(trial.x > 0, "mail", "none")).mean() > 0.9


@pytest.mark.parametrize(
    ("options", "held_out"), [({"test": 0.3}, 270), ({"test": "late"}, 300), ({"train_rows": 400}, 500)]
)
def test_one_holdout(trial, study_of, quick, options, held_out):
    trial["late"] = trial.index >= 600
    rows = itr.run(study_of(trial), LINEAR, **options, **quick).held_out()
    assert len(rows) == held_out
    assert rows.index.min() >= (600 if options.get("test") == "late" else 0)


def test_learners_that_share_a_name_are_told_apart(trial, study_of, quick):
    learners = [LINEAR, {"name": "dr", "model": "lasso"}, LINEAR | {"label": "mine"}, LINEAR]
    result = itr.run(study_of(trial), learners, metrics=[], **quick)
    assert list(result.policies) == ["dr_linear", "dr_lasso", "mine", "dr_linear_2"]
    assert set(result.table().metric) == {"ate", "pav", "gain", "share"}
    with pytest.raises(itr.ItrError, match="Did you mean 'mine'"):
        result.policy("mien")


@pytest.mark.parametrize(
    ("study", "options", "message"),
    [
        ({}, {"learners": Fussy()}, "only two arms"),
        ({"arms": ["mail"], "weights": "w"}, {"learners": Fussy()}, "does not support weights"),
        ({}, {"inference": "neyman"}, "more than two arms"),
        ({}, {"folds": 1}, "at least 2"),
        ({}, {"folds": 3, "test": 0.5}, "only one of"),
        ({}, {"budgets": [20]}, "between 0 and 1"),
        ({}, {"budgets": [{"spend": 5}]}, "needs `costs`"),
        ({}, {"fold": 3}, "Did you mean 'folds'"),
        ({"cluster": "w"}, {"folds": "region"}, "splits cluster"),
        ({"design": "observational"}, {"propensity": "design"}, "needs a known design"),
        ({}, {"gate": {"versus": "mial"}}, "Did you mean 'mail'"),
    ],
)
def test_refusals(trial, study_of, quick, study, options, message):
    trial["w"] = 1 + trial.index % 100
    with pytest.raises(itr.ItrError, match=message):
        itr.run(study_of(trial, **study), **quick | options)


def test_a_learner_that_gives_nonsense_is_named(trial, study_of):
    class Broken(itr.Learner):
        def fit(self, decision, seed):
            return Constant(np.array([np.nan, 1.0]))

    with pytest.raises(itr.ItrError, match="'Broken' must give finite effects"):
        itr.fit(study_of(trial), Broken(), outcome_model="linear").assign(trial)


def test_progress_counts_every_task(trial, study_of, quick):
    seen = []
    itr.run(study_of(trial), LINEAR, repeats=1, progress=lambda *step: seen.append(step), **quick)
    assert [step for step in seen if step[1] == step[2]] == [("Nuisance models", 10, 10), ("Learners", 6, 6)]


def test_a_learner_that_edits_its_rows_harms_no_other(trial, study_of, quick):
    class Vandal(itr.Learner):
        def fit(self, decision, seed):
            for values in (decision.features.values, decision.outcome, decision.mu):
                values[:] = 0
            return Constant(np.zeros(2))

    alone, after = (itr.run(study_of(trial), each, **quick) for each in ([LINEAR], [Vandal(), LINEAR]))
    pd.testing.assert_frame_equal(alone.held_out("dr"), after.held_out("dr"))


def test_a_new_scorer_equals_a_transformed_outcome(monkeypatch):
    class Capped(SCORERS["doubly_robust"]):
        @classmethod
        def outcomes(cls, sample):
            return {None: sample.outcome.clip(-1, 1) * sample.outcome_value}

    monkeypatch.setitem(SCORERS, "capped", Capped)
    trial, learner = itr.datasets.trial(400), {"name": "dr", "model": "linear"}
    capped = itr.Study(trial.frame.assign(y=trial.frame.y.clip(-1, 1)), **trial.options)
    options = {
        "metrics": ["pape", "matching_loss"],
        "inference": "neyman",
        "outcome_model": "linear",
        "tracking": False,
    }
    by_scorer = itr.run(trial.study(), learner, method="capped", **options)
    pd.testing.assert_frame_equal(by_scorer.table(), itr.run(capped, learner, **options).table())
    assert "scored by capped" in str(by_scorer)
