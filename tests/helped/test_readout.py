import json

import mlflow
import numpy as np
import pytest
import yaml
from scipy.stats import ttest_ind

import itrplatform as itr
from itrplatform.cli import main
from tests.defaults.trials import LINEAR, QUICK
from tests.helped.studies import FEATURES, customers, rows_of, study


def test_a_readout_agrees_with_the_plain_means():
    rows = customers()
    result, groups = itr.evaluate(study(rows), **QUICK), rows.groupby("arm").y
    plain, adjusted, lift = (
        rows_of(result, name, "arm").loc[1] for name in ("unadjusted_effect", "ate", "lift")
    )
    welch = ttest_ind(groups.get_group(1), groups.get_group(0), equal_var=False)
    assert plain.estimate == pytest.approx(groups.mean().diff()[1])
    assert [plain.ci_low, plain.ci_high] == pytest.approx(welch.confidence_interval(), rel=0.005)
    assert adjusted.std_error < 0.8 * plain.std_error
    means = rows_of(result, "arm_mean", "arm").estimate
    assert means[1] - means[0] == pytest.approx(adjusted.estimate)
    assert lift.estimate == pytest.approx(means[1] / means[0] - 1)
    assert result.table().policy.isna().all()
    assert (result.verdict.action, result.verdict.arm, result.verdict.gain) == ("one_arm", 1, None)
    assert "ersonaliz" not in str(result) + result.verdict.text
    assert result.policy().assign(rows).eq(1).all()


def test_fiellers_interval_holds_the_lifts_that_a_test_would_not_reject():
    rows = customers(300).assign(y=lambda rows: (rows.y - 5.5).clip(0))
    lift = rows_of(itr.evaluate(study(rows, features=[]), **QUICK), "lift", "arm").loc[1]
    control, treated = (own for _, own in rows.groupby("arm").y)
    for end in (lift.ci_low, lift.ci_high):
        assert ttest_ind(treated, (1 + end) * control, equal_var=False).pvalue == pytest.approx(
            0.05, abs=0.005
        )


def test_there_is_no_lift_over_a_mean_near_zero():
    result = itr.evaluate(study(customers().assign(y=lambda rows: rows.y - 5)), **QUICK)
    assert rows_of(result, "lift").empty
    assert any("clearly above 0" in each for each in result.findings.left_out)


def test_the_unadjusted_effect_allows_for_a_lottery_that_differs_but_not_for_confounding():
    rows = customers(8000, confounded=True, slope=0)
    trial = itr.evaluate(study(rows, probabilities={1: "chance"}), **QUICK)
    assert rows_of(trial, "unadjusted_effect").estimate.item() == pytest.approx(0.3, abs=0.12)
    for target in ("all", "treated", "overlap"):
        observed = itr.evaluate(
            study(rows, design="observational", target=target), propensity="logistic", **QUICK
        )
        assert rows_of(observed, "unadjusted_effect").estimate.item() == pytest.approx(
            rows.groupby("arm").y.mean().diff()[1]
        )


def test_a_readout_of_a_sequential_trial_compares_the_sequences():
    result = itr.evaluate(itr.datasets.honours(1500).study(), **QUICK)
    assert len(rows_of(result, "arm_mean")) == 4
    assert result.verdict.action in ("one_arm", "control")
    assert "The readout says" in result.report()


def test_a_readout_takes_baselines_budgets_and_gates():
    today = {"today": lambda rows: (rows.z > 0).astype(int)}
    result = itr.evaluate(study(customers()), baselines=today, budgets=0.3, gate={"versus": 0}, **QUICK)
    assert set(result.table().policy.dropna()) == {"today"}
    assert "better than 'today'" in result.verdict.text
    assert (result.gate.passed, result.gate.policy) == (True, "arm 1 for all")
    assert "today" in result.report()


def test_a_readout_goes_from_a_study_file_to_mlflow_and_back(tmp_path, capsys):
    customers().to_csv("trial.csv", index=False)
    roles = {"treatment": "arm", "control": 0, "outcome": "y", "features": FEATURES, "design": "randomized"}
    asked = {"segments": ["region", {"age": [40, 65]}], "projection": ["x"], "outcome_model": "linear"}
    uri = f"sqlite:///{tmp_path}/runs.db"
    (tmp_path / "study.yaml").write_text(
        yaml.safe_dump({"data": "trial.csv", "tracking": {"uri": uri}} | roles | asked)
    )
    with pytest.raises(SystemExit, match="0"):
        main(["evaluate", "study.yaml", "--json", "--output", "saved"])
    logged = mlflow.MlflowClient(uri).get_run(json.loads(capsys.readouterr().out)["run_id"]).data
    result = itr.load_result("saved")
    assert result.settings["segments"] == asked["segments"]
    effects = {value for key, value in logged.metrics.items() if key.startswith("segment_effect/")}
    assert set(rows_of(result, "segment_effect").estimate) <= effects
    assert logged.metrics["lift/arm_1 vs_0"] == rows_of(result, "lift").estimate.item()
    assert logged.tags["action"] == "one_arm"


@pytest.mark.parametrize(
    "options", [{}, {"minimize": True, "value": 3, "costs": {1: 0.4}, "weights": "weight"}]
)
def test_the_rows_scores_follow_their_formula_and_give_the_table(options):
    rows = customers().sample(frac=1, random_state=0).set_axis(range(7, 1507))
    result = itr.run(study(rows, **options), LINEAR, metrics=[], **QUICK)
    scores = result.scores()
    assert scores.index.equals(rows.index)
    assert scores.arm.equals(rows.arm)
    residual = (scores.arm == 1) * (rows.y - scores.expected_1) / scores.probability_1
    assert scores.score_1.to_numpy() == pytest.approx((scores.expected_1 + residual).to_numpy())
    effect = np.average(scores.score_1 - scores.score_0, weights=scores.weight)
    assert effect == pytest.approx(rows_of(result, "ate").estimate.item())


def test_a_readout_says_that_it_has_no_policy():
    result = itr.evaluate(study(rows := customers()), budgets=0.2, **QUICK)
    for call in (result.plan, result.held_out, result.plot.gates, result.plot.assignments):
        with pytest.raises(itr.ItrError, match="no policy"):
            call()
    assert "(no rule)" not in str(result) + result.report()
    assert "At budget 0.2, give arm 1 to a random 20%" in str(result)
    assert result.policy().explain(rows[:3]).sum(axis=1).tolist() == [1, 1, 1]


def test_a_readout_reads_partitions(tmp_path):
    rows = customers(4000)
    (folder := tmp_path / "parts").mkdir()
    for part in range(2):
        rows[part::2].to_parquet(folder / f"{part}.parquet")
    whole, parted = itr.evaluate(study(rows), **QUICK), itr.evaluate(study(folder), train_rows=500, **QUICK)
    assert rows_of(parted, "lift").estimate.item() == pytest.approx(
        rows_of(whole, "lift").estimate.item(), abs=0.015
    )
    with pytest.raises(itr.ItrError, match="by partition"):
        parted.scores()
