"""Each quantity has one figure, in the unit of its outcome, and each metric owns its presentation."""

import html
import re

import numpy as np
import pandas as pd
import pytest

import itrplatform as itr
from itrplatform.presentation import MetricView, RowLabel, Table, format_percent
from tests.recommendation.trials import build_study, evaluate_study, run_study, simulate_trial, unwrap_text


def test_survival_probability_is_never_labelled_as_time():
    simulation = itr.datasets.churn(3000)
    result = run_study(simulation.study(measure="survival"))
    time_column = result.settings["outcome"]
    axis_labels = re.findall(r'class="itr-[xy]-label">(.*?)</div>', html.unescape(result.report()))
    assert sum("probability of no" in label for label in axis_labels) >= 4
    assert not [label for label in axis_labels if time_column in label]
    assert "the probability of no" in unwrap_text(result)
    assert "in the chance of" not in unwrap_text(result)


def test_treated_share_spend_and_gain_have_one_figure_each():
    result = run_study(itr.datasets.coupons(3000).study(), budgets={"spend": 70_000})
    plan = result.impact().iloc[0]
    population = result.about["population"]
    rows = result.table().dropna(subset="budget")
    shares = rows[(rows.metric == "share") & (rows.arm != "none")].estimate
    assert plan.treated == pytest.approx(population * shares.sum())
    assert plan.spend == pytest.approx(population * rows[rows.metric == "cost"].estimate.item())
    text = unwrap_text(result)
    assert format_percent(shares.max()) in text
    (interval,) = re.findall(r"helps: 'dr' gains (.*?) a unit", result.shipping_verdict.text)
    assert f"at random {interval}" in text


def test_omitted_plans_are_counted():
    result = evaluate_study(build_study(simulate_trial(2400, arm_count=24), features=[]), metrics=[])
    assert len(result.impact()) == 24
    assert "The first 16 of 24 plans are shown" in unwrap_text(result)


def test_third_party_view_appears_in_text_page_and_plots():
    class ShiftView(MetricView):
        section = "overview"

        def build_tables(self, rows, context):
            cells = {RowLabel("", keys["shift"]): {"Hours": str(keys["hours"])} for keys in rows["keys"]}
            return [Table("Shift lengths", "From the roster.", ["Hours"], cells)]

        def summarize_rows(self, rows, context):
            return [f"There are {len(rows)} shifts."]

    class ShiftEffect(itr.Metric):
        name = "shift_effect"
        title = "Effect by shift"
        scope = "study"
        view = ShiftView()

        def measure(self, held_out):
            effect = held_out.units.utility.mean(1) - held_out.units.utility.mean(0)
            for shift, hours in (("day: early", 8), ("night", 11)):
                yield itr.Row(effect, group=shift, keys={"shift": shift, "hours": hours})

    result = evaluate_study(build_study(simulate_trial(300)), metrics=[ShiftEffect])
    for output in (unwrap_text(result), result.report()):
        assert "There are 2 shifts." in output
        assert "From the roster." in output
    assert "night 11" in unwrap_text(result)
    labels = [label.get_text() for label in result.plot.metric("shift_effect").get_yticklabels()]
    assert sorted(labels) == ["day: early", "night"]


def test_segment_labels_with_separators_are_not_parsed():
    frame = simulate_trial(effect=0.5)
    frame["plan: tier"] = pd.Series(np.where(frame.x > 0, "a = b: c", "d, e > f"))
    text = unwrap_text(evaluate_study(build_study(frame), segments=["plan: tier"]))
    assert "plan: tier" in text
    assert "a = b: c" in text
    assert "d, e > f" in text
