import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

import itrplatform as itr
from itrplatform.presentation import format_number
from itrplatform.report.report_data import ReportData
from itrplatform.report.tables import build_policy_table


def flowing(result):
    return " ".join(str(result).split())


def get_cells(result):
    return build_policy_table(ReportData(result)).cells


def numbers(cell):
    return [float(each.replace(",", "")) for each in re.findall(r"-?\d[\d,]*\.?\d*", cell)]


def test_it_fits_a_terminal_and_cannot_steer_it(result):
    lines = str(result).splitlines()
    assert max(map(cell_len, lines)) <= 100
    assert all(line.isprintable() for line in lines)


def test_action_and_gate_precede_verdicts(campaign):
    text = flowing(campaign)
    parts = [campaign.gate.text, *(each.text for each in (campaign.verdict, *campaign.verdict.by_budget))]
    assert text.startswith(f"Personalize with {campaign.policy().name!r}")
    assert sorted(parts, key=text.index) == parts
    assert "Left out: aupec, qini" in flowing(campaign)


@pytest.mark.parametrize(
    ("key", "query"),
    [
        (("", "Value (PAV)"), "metric == 'pav' and outcome == 'purchased' and budget.isna()"),
        (("", "Gain over today"), "metric == 'gain' and versus == 'today' and budget.isna()"),
        (("Budget 20%", "Over random (PAPE)"), "metric == 'pape' and budget == 0.2"),
        (
            ("Guardrail unsubscribed", "Mean"),
            "metric == 'pav' and outcome == 'unsubscribed' and budget.isna()",
        ),
    ],
)
def test_a_cell_holds_its_row_of_the_table(campaign, key, query):
    (row,) = campaign.table().query(f"policy == 'dr' and {query}").itertuples()
    expected = pytest.approx([row.estimate, row.ci_low, row.ci_high], abs=(row.ci_high - row.ci_low) / 20)
    assert numbers(get_cells(campaign)[key]["dr"]) == expected


def test_a_rule_is_not_given_an_interval_against_itself(campaign):
    assert get_cells(campaign)["", "Gain over always newsletter"]["today"] == "same rule"


def test_each_stage_has_a_section(regime):
    assert {"Stage 0 (class_1)", "Stage 1 (class_2)"} <= {label.section for label in get_cells(regime)}


def test_a_withheld_verdict_warns_before_any_number(withheld):
    assert flowing(withheld).index("Do not act on them") < flowing(withheld).index("Value (PAV)")


def test_third_party_metrics_appear():
    class Answer(itr.Metric):
        name = "answer"

        def measure(self, held_out):
            return [itr.Row(42.0, group="first"), itr.Row(43.0, group="second")]

    class Size(Answer):
        name, scope = "size", "study"

    study = itr.datasets.trial(200).study()
    result = itr.evaluate(
        study, scores=["x1"], metrics=[Answer, Size], outcome_model="linear", tracking=False
    )
    assert "answer (first) 42.0 answer (second) 43.0" in flowing(result)
    assert "size (first) 42.0" in flowing(result)


@pytest.mark.parametrize(
    ("value", "margin", "text"),
    [
        (0.123456, 0.02, "0.123"),
        (1234567.8, 4000, "1,234,568"),
        (-0.00001, 0.5, "0.00"),
        (1.234e-9, 2e-10, "1.23e-09"),
        (2.71828, 0, "2.72"),
        (float("nan"), 1, ""),
    ],
)
def test_digits_follow_the_uncertainty(value, margin, text):
    assert format_number(value, margin) == text


@given(st.floats(-1e3, 1e3), st.floats(1e-2, 1e2), st.integers(-12, 12))
def test_rounding_is_small_beside_the_uncertainty(value, margin, power):
    value, margin = value * 10.0**power, margin * 10.0**power
    text = format_number(value, margin)
    assert abs(float(text.replace(",", "")) - value) <= 0.051 * margin
    assert len(text) <= 14
