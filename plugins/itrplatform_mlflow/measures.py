"""A result as MLflow's metrics. Every run of a result has the same keys, so that they sort and compare."""

import math
from typing import Any

import pandas as pd

from itrplatform import Result

from .names import key_word

Measures = dict[tuple[str, int], float]
"""By key and step."""

_QUALIFIERS = {
    "outcome": "of", "arm": "arm", "versus": "vs", "budget": "budget", "group": "group", "stage": "stage",
}  # fmt: skip
_CURVES = {"estimate": "pav", "band_low": "band_low", "band_high": "band_high", "random": "random"}


def measures(result: Result) -> dict[str, Measures]:
    """Return each policy's metrics: its estimates, the study's, and NaN for keys that only others have."""
    outcome = result.settings["outcome"]
    common: Measures = {}
    rows = _list_rows(result)
    own: dict[str, Measures] = {row["policy"]: {} for row in rows if pd.notna(row["policy"])}
    for row in rows:
        (common if pd.isna(row["policy"]) else own[row["policy"]]).update(_of_row(row, outcome))
    for point in result.curve().to_dict("records"):
        # A step must be a Python int: any other number breaks the whole experiment's page.
        percent = round(float(point["budget"]) * 100)
        if math.isclose(percent, point["budget"] * 100):
            own[point["policy"]] |= {(f"by_budget/{key}", percent): point[of] for of, key in _CURVES.items()}
    keys = {key for each in own.values() for key, _ in each}
    for each in own.values():
        each |= {(key, 0): math.nan for key in keys - {key for key, _ in each}} | common
    return own


def build_parent_measures(result: Result, by_policy: dict[str, Measures]) -> Measures:
    """Return the recommended policy's metrics. Keys that name no budget are at the recommendation's."""
    recommendation = result.recommendation
    outcome = result.settings["outcome"]
    name = recommendation.policy_name
    rows = _list_rows(result)
    parent = (
        dict.fromkeys(next(iter(by_policy.values()), {}), math.nan) if name is None else dict(by_policy[name])
    )
    budget = recommendation.budget_label
    deployed = [
        row for row in rows if budget is not None and (row["policy"], row["budget"]) == (name, budget)
    ]
    for row in rows:
        if pd.isna(row["policy"]):
            parent |= _of_row(row, outcome)
        elif (
            row["policy"] == name
            and pd.isna(row["budget"])
            and any(row["metric"] == each["metric"] for each in deployed)
        ):
            parent |= dict.fromkeys(_of_row(row, outcome), math.nan)
    for row in deployed:
        parent |= _of_row(row | {"budget": None}, outcome)
    gain = {
        "gain": recommendation.gain,
        "gain_ci_low": recommendation.ci_low,
        "gain_ci_high": recommendation.ci_high,
    }
    return parent | {(key, 0): math.nan if value is None else value for key, value in gain.items()}


def _list_rows(result: Result) -> list[dict[Any, Any]]:
    """Return the table's rows, the constant actions', and each policy's gain over the best constant one."""
    findings = result.findings
    table = pd.concat([result.table(), findings.actions])
    # This gain has a key that does not depend on which constant policy is best.
    gains = findings.gains[findings.gains.policy.isin(table.policy)].assign(metric="gain", arm=None)
    return pd.concat([table, gains]).to_dict("records")


def _of_row(row: dict[Any, Any], outcome: str) -> Measures:
    """Such as `gain/vs_mail budget_0.2`. The UI makes a section of what comes before the slash."""
    implied = {"outcome": outcome, "arm": row["versus"]}
    qualifiers = " ".join(
        f"{word}_{key_word(row[column])}"
        for column, word in _QUALIFIERS.items()
        if pd.notna(row[column]) and row[column] != implied.get(column)
    )
    key = "/".join(filter(None, [key_word(row["metric"]), qualifiers]))
    besides = ("ci_low", "ci_high") if pd.notna(row["ci_low"]) else ("p_value",)
    values = {key: row["estimate"]} | {f"{key}_{column}": row[column] for column in besides}
    # SQLite would store an infinity as the largest float.
    return {(name, 0): float(value) for name, value in values.items() if math.isfinite(value)}
