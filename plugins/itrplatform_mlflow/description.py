"""What a run says about its study and result, besides the metrics. None of it holds a row."""

import hashlib
import json
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

import pandas as pd
import yaml
from mlflow.entities import Dataset, DatasetInput, InputTag

from itrplatform import Result, mask_passwords

from .names import key_word, markdown
from .settings import VERSIONS
from .view import DESCRIPTION

_LONGEST_TEXT = 5000


def parameters(options: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """`study.yaml` has whatever is too long to be shown whole here."""
    return {
        prefix + key_word(key): _cut(
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        )
        for key, value in options.items()
    }


def title_of(settings: Mapping[str, Any], title: str, fingerprint: Callable[[], str]) -> str:
    """The study's name. An unnamed one also says what its data were, to keep it apart from others."""
    if settings.get("name"):
        return title
    source = settings["data"]
    digest = hashlib.sha256(json.dumps(source).encode()).hexdigest() if len(source) > 1 else fingerprint()
    return f"{title[:150]} ({_data_name(source)[:90] or f'data {digest[:6]}'})"


def dataset(result: Result) -> DatasetInput:
    source, fingerprint = result.settings["data"], result.about["fingerprint"]
    path, version = source.get("path"), source.get("version")
    name = _data_name(source) or f"data {fingerprint[:6]}"
    return DatasetInput(
        Dataset(
            name=name[:480] + ("" if version is None else f" v{version}"),
            digest=fingerprint[:32],
            source_type="local" if path else "code",
            source=json.dumps({"uri": path} if path else {"tags": parameters(source)}),
            profile=json.dumps({"num_rows": result.about["units"]}),
        ),
        [InputTag("mlflow.data.context", "training" if result.about["job"] == "run" else "evaluation")],
    )


def _data_name(source: Mapping[str, Any]) -> str:
    return str(source.get("table") or PurePath(source.get("path", "").partition("?")[0]).name)


def result_tags(result: Result) -> dict[str, str]:
    """Return the parent run's tags, which describe the recommendation."""
    recommendation = result.recommendation
    action = recommendation.action if recommendation.is_approved else None
    is_withheld = recommendation.status == "withheld"
    headline = str(result).partition("\n\n")[0]
    reasons = [
        each for each in recommendation.reasons if " ".join(each.split()) not in " ".join(headline.split())
    ]
    paragraphs = (markdown(mask_passwords(each)) for each in (headline, *reasons, *result.notes))
    budget = recommendation.budget_label
    return _common_tags(result, recommendation.policy_name or "none") | {
        DESCRIPTION: _cut("\n\n".join(paragraphs)),
        "status": recommendation.status,
        "personalize": "withheld" if is_withheld else str(action == "personalize").lower(),
        "action": action or recommendation.status,
        "verdict": action or recommendation.status,
        **({} if budget is None else {"budget": str(budget)}),
        **({"gate": "passed" if result.gate.passed else "failed"} if result.gate else {}),
    }


def policy_tags(result: Result, name: str, report: str) -> dict[str, str]:
    """Return a child run's tags, which describe its policy with no budget. `report` is a link."""
    gains = result.findings.gains_at(None)
    rows = gains[gains.policy == name].to_dict("records")
    is_withheld = result.recommendation.status == "withheld"
    helps = any(row["lower_bound"] > 0 for row in rows)
    if is_withheld:
        verdict = "withheld"
    elif not rows:
        verdict = "baseline"
    else:
        verdict = "helps" if helps else "not shown to help"
    figures = "".join(
        f" Over the best one-for-all choice it gains {row['estimate']:.3g} a unit, "
        f"and at least {row['lower_bound']:.3g}."
        for row in rows
        if pd.notna(row["lower_bound"])
    )
    tags = _common_tags(result, name) | {
        DESCRIPTION: f"{markdown(f'Policy {name}, with no budget: {verdict}.{figures}')} {report}",
        "personalize": "withheld" if is_withheld else str(helps).lower(),
        "verdict": verdict,
    }
    if gate := result.gate:
        tags["gate"] = "not judged" if gate.policy != name else "passed" if gate.passed else "failed"
    return tags


def _common_tags(result: Result, name: str) -> dict[str, str]:
    policy, source = result.policies.get(name), result.settings["data"]
    learner = policy.spec.learner.get("name") if policy else None
    versions = result.about.get(VERSIONS, {})
    return {
        "policy": name,
        "learner": learner or "none",
        "data_fingerprint": result.about["fingerprint"],
        **({"data_version": str(source["version"])} if "version" in source else {}),
        **(
            {"evaluated": _cut(", ".join(f"{alias} = {version}" for alias, version in versions.items()))}
            if versions
            else {}
        ),
        **parameters(result.about["versions"], "version."),
    }


def where_raised(error: BaseException) -> str:
    """The traceback without its messages, since any library's message may quote the data."""
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link and link not in chain:
        chain.append(link)
        link = link.__cause__ or link.__context__
    parts = (
        f"Traceback (most recent call last):\n{''.join(traceback.format_tb(each.__traceback__))}"
        f"{type(each).__name__}\n"
        for each in reversed(chain)
    )
    return mask_passwords("\nThis led to:\n\n".join(parts))


def write_study_file(settings: Mapping[str, Any], folder: Path) -> None:
    text = yaml.safe_dump(dict(settings), sort_keys=False, allow_unicode=True, default_flow_style=None)
    (folder / "study.yaml").write_text(text, encoding="utf-8")


def write_findings(result: Result, folder: Path) -> None:
    result.report(folder / "report.html")
    (folder / "summary.txt").write_text(f"{result}\n", encoding="utf-8")
    for name, table in (("table", _figures_first(result.table())), ("curve", result.curve())):
        # MLflow's own layout for tables, but with every digit: its writer keeps ten decimals.
        cells = table.astype(object).where(table.notna() & ~table.isin([float("inf"), -float("inf")]), None)
        content = {"columns": list(table.columns), "data": cells.to_numpy().tolist()}
        (folder / f"{name}.json").write_text(json.dumps(content, allow_nan=False), encoding="utf-8")


def _figures_first(table: pd.DataFrame) -> pd.DataFrame:
    """The UI shows only the first four columns, so one of them says all that the labels do."""
    labels = table.loc[:, :"stage"].to_dict("records")
    rows = [", ".join(f"{key} {label}" for key, label in each.items() if pd.notna(label)) for each in labels]
    first = ["row", "estimate", "ci_low", "ci_high"]
    return table.assign(row=rows)[[*first, *table.columns.drop(first[1:])]]


TABLES_TAG = {
    "mlflow.loggedArtifacts": json.dumps(
        [{"path": f"{it}.json", "type": "table"} for it in ("table", "curve")]
    )
}


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 3]}..."
