"""Brings what an earlier format saved up to today's, before anything else reads it."""

import re
from collections.abc import Mapping
from typing import Any

from itrplatform.extension.registry import default_registry

VERSION_1_TYPES = {
    "itrplatform.data.features.Column": "column",
    "itrplatform.fitting.model.SeparateArms": "separate_arms",
    "itrplatform_econml.any_estimator.FittedEstimator": "econml.estimator",
    "itrplatform_econml.any_estimator.RegressedEffects": "econml.regressed_effects",
    "itrplatform_econml.base.AverageEffects": "econml.average_effects",
    "itrplatform_econml.forest.Forests": "econml.forests",
    "itrplatform_learners.fitted.Differences": "learners.differences",
    "itrplatform_learners.fitted.Effects": "learners.effects",
    "itrplatform_learners.fitted.Mixture": "learners.mixture",
    "itrplatform_learners.fitted.ModelForEachArm": "separate_arms",
    "itrplatform_learners.fitted.ModelOfAllArms": "learners.model_of_all_arms",
    "itrplatform_learners.fitted.OnColumns": "learners.on_columns",
    "itrplatform_learners.fitted.Stacked": "learners.stacked",
    "itrplatform_learners.tree.fitted.Tree": "learners.policy_tree",
    "itrplatform_models.adapter.FittedEstimator": "models.estimator",
    "itrplatform_models.fitted.ArmAsFeature": "models.arm_as_feature",
    "itrplatform_models.fitted.Basis": "models.basis",
    "itrplatform_models.fitted.Line": "models.line",
    "itrplatform_models.fitted.Network": "models.network",
    "itrplatform_models.fitted.Products": "models.products",
    "itrplatform_models.fitted.Sum": "models.sum",
    "itrplatform_models.fitted.Trees": "models.trees",
}
"""Version 1 saved a fitted object under its class's name. These are the tags of those classes."""


_VERSION_1_RECORDS: dict[str, tuple[str, dict[str, str | None]]] = {
    "Calibration": ("threshold sample", {"offers": "gains", "rehearsal": "fold_rankings"}),
    "Column": ("column", {}),
    "Diagnostics": ("diagnostics", {}),
    "Drivers": ("drivers", {}),
    "Evidence": ("scores", {"worth": "outcome_value", "observational": "assumption"}),
    "Features": ("features", {}),
    "Findings": ("findings", {"left_out": "omissions"}),
    "GateOutcome": ("gate", {}),
    "Layout": ("stage schema", {}),
    "Offers": ("net gains", {}),
    "Quota": ("threshold", {}),
    "Rehearsal": ("fold rankings", {}),
    "RowLevel": (
        "rows",
        {
            "evidence": "scores",
            "candidates": "choices",
            "calibrations": "threshold_samples",
            "layouts": "schemas",
        },
    ),
    "StageChoice": ("choice", {}),
    "StageEvidence": ("observed stage", {"staying": "censoring_weight", "unclipped": None}),
    "Verdict": ("verdict", {}),
}
"""Version 1 tagged a result's records with their classes' names. For each: its tag and renamed fields."""


def upgrade(content: dict[str, Any], version: int) -> dict[str, Any]:
    """The content of a manifest of that format version, as the current version would have written it."""
    if version < 2:
        content = _upgrade_version_1(content)
    if version < 3 and "result" in content:
        _upgrade_version_2_result(content["result"])
    return content


def _upgrade_version_1(content: dict[str, Any]) -> dict[str, Any]:
    if "result" not in content:
        return _policy(content)
    result = _renamed(_records(content["result"]), {"quotas": "thresholds"})
    _complete_findings(result["findings"]["value"], result["settings"]["outcome"])
    _complete_drivers(result["drivers"]["value"])
    # Version 1 deployed its best policy whatever the verdict.
    result["fallback_policy"] = result["findings"]["value"]["verdict"]["value"]["policy"]
    return {
        "result": result,
        "policies": {name: _policy(entry) for name, entry in content["policies"].items()},
    }


def _renamed(fields: dict[str, Any], names: Mapping[str, str | None]) -> dict[str, Any]:
    return {new: value for name, value in fields.items() if (new := names.get(name, name))}


def _policy(entry: dict[str, Any]) -> dict[str, Any]:
    spec = _renamed(entry["blueprint"], {"worth": "outcome_value", "quota": "threshold"})
    spec |= {"threshold": spec["threshold"] and _threshold(spec["threshold"]), "exact_ties": True}
    scales = [_renamed(each, {"unit": "scale"}) for each in entry["scales"]]
    return _renamed(entry, {"blueprint": None}) | {"spec": spec, "scales": scales}


def _threshold(quota: dict[str, Any]) -> dict[str, Any]:
    # Ids were used only where the features would not do.
    return {
        "budget": quota["budget"],
        **quota["threshold"],
        "by_id": quota["by_id"],
        "coarse": quota["by_id"],
    }


def _records(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_records, node))
    if not isinstance(node, dict):
        return node
    node = {key: _records(value) for key, value in node.items()}
    if node.get("$") == "Candidate":
        choices = node["value"]["stages"]
        choices["value"][0]["value"]["net"] = node["value"]["net"]
        return choices
    if node.get("$") not in _VERSION_1_RECORDS:
        return node
    tag, names = _VERSION_1_RECORDS[node["$"]]
    fields = _renamed(node["value"], names)
    if tag == "scores":
        fields["assumption"] = ", assuming no unmeasured confounding" if fields["assumption"] else ""
    return {"$": tag, "value": _threshold(fields) if tag == "threshold" else fields}


def _complete_findings(findings: dict[str, Any], outcome: str) -> None:
    """Adds what version 1 left for the report to work out."""
    sentences = (
        re.fullmatch(r"(?s)`(.*?)` is left out(.*?)\. (.*)", each) for each in findings["omissions"]["value"]
    )
    findings["omissions"] = {
        "$": "tuple",
        "value": [{"$": "tuple", "value": list(each.groups())} for each in sentences if each],
    }
    table = {name: cells for name, (_, cells) in findings["table"]["value"].items()}
    rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    metrics: dict[str, Any] = default_registry().components("metric")
    findings["glossary"] = {
        name: {"$": "tuple", "value": [metrics[name].title or name, metrics[name].meaning]}
        for name in table["metric"]
        if name in metrics
    }
    # The gain over the best one-for-all choice is the smallest gain. Only the verdicts kept one-sided bounds.
    verdict, smallest = findings["verdict"]["value"], {}
    gains = [
        row for row in rows if (row["metric"], row["outcome"]) == ("gain", outcome) and row["arm"] is not None
    ]
    for row in sorted(gains, key=lambda row: -row["estimate"]):
        smallest[row["policy"], row["budget"]] = row | {"lower_bound": None, "upper_bound": None}
    for each in (verdict, *verdict["by_budget"]):
        each["action"] = "personalize" if each["personalize"] else None
        smallest.get((each["policy"], each["budget"]), {}).update(
            lower_bound=each["lower_bound"], upper_bound=each["upper_bound"]
        )
    kinds = dict.fromkeys(["policy", "budget", "arm"], "object")
    kinds |= dict.fromkeys(["estimate", "ci_low", "ci_high", "lower_bound", "upper_bound"], "float64")
    ordered = [smallest[key] for key in dict.fromkeys((row["policy"], row["budget"]) for row in gains)]
    findings["gains"] = {
        "$": "table",
        "value": {name: [kind, [row[name] for row in ordered]] for name, kind in kinds.items()},
    }


def _complete_drivers(drivers: dict[str, Any]) -> None:
    """Version 1 had no profiles by budget, and no errors of importance."""
    for table, column, kind in (("profile", "budget", "object"), ("importance", "std_error", "float64")):
        columns = drivers[table]["value"]
        columns[column] = [kind, [None] * len(columns["policy"][1])]


def _upgrade_version_2_result(result: dict[str, Any]) -> None:
    """Add the columns that version 3 stores. The recommendation is derived when the result is loaded."""
    findings = result["findings"]["value"]
    for name in ("table", "comparisons", "actions"):
        if name in findings:
            _add_keys(findings[name]["value"])
    if "plans" in findings:
        plans = findings["plans"]["value"]
        outcomes = plans["outcome"][1]
        control = outcomes[plans["kind"][1].index("arm")] if outcomes else 0
        plans["lift"] = ["float64", [each / control - 1 if control > 0 else None for each in outcomes]]
        findings["margins"]["value"] = _renamed(findings["margins"]["value"], {"worth_having": "min_gain"})
    if "rules" in result["drivers"]["value"]:
        rules = result["drivers"]["value"]["rules"]["value"]
        rules["precision"] = ["object", [None] * len(rules["rule"][1])]


def _add_keys(table: dict[str, Any]) -> None:
    """Recover the `keys` of built-in metrics, which version 2 stored only inside `group`."""
    rows = list(zip(table["metric"][1], table["group"][1], strict=True))
    segment_columns = sorted((group for metric, group in rows if metric == "segment_difference"), key=len)
    keys: list[dict[str, Any] | None] = []
    for metric, group in rows:
        prefix, _, rest = str(group).partition(": ")
        if metric == "confounder_strength":
            keys.append({"column": rest})
        elif metric == "gates_mean":
            keys.append({"score_group": int(prefix), "term": rest})
        elif metric == "projection":
            keys.append({"is_intercept": group == "(intercept)"})
        elif metric in ("segment_effect", "segment_gain", "segment_share"):
            matches = [name for name in segment_columns if re.match(rf"(.*<=)?{re.escape(name)}[=<>]", group)]
            keys.append({"column": matches[-1] if matches else ""})
        else:
            keys.append(None)
    table["keys"] = ["object", keys]
    table["degrees_of_freedom"] = ["float64", [None] * len(rows)]
