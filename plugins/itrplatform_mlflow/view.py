"""How MLflow's UI opens our experiments. Left to itself, it shows pages for language models and no metric."""

import json
import time

from mlflow import MlflowClient

DESCRIPTION = "mlflow.note.content"
_VIEW = "itrplatform"
_WORKFLOW = "workflowType=machine_learning"
_VIEW_TAG = f"mlflow.sharedViewState.{_VIEW}"


def experiment_tags() -> dict[str, str]:
    """With a saved view that ranks the runs by the lower bound of their gain."""
    columns = [f"metrics.`{key}`" for key in ("gain", "gain_ci_low", "gain_ci_high")]
    state = {
        "selectedColumns": [
            *columns,
            "params.`seed`",
            "attributes.`Dataset`",
            *(f"tags.`{key}`" for key in ("learner", "verdict", "gate")),
        ],
        "orderByKey": "metrics.`gain_ci_low`",
        "orderByAsc": False,
    }
    view = {"name": "Policies by gain", "createdAt": time.time_ns() // 1_000_000, "state": json.dumps(state)}
    return {"mlflow.experimentKind": "custom_model_development", _VIEW_TAG: json.dumps(view)}


def link_to_runs(experiment_id: str) -> str:
    return f"[Open the runs and policies, ranked by gain]({_runs_page(experiment_id)[1:]})"


def link_to_report(experiment_id: str, run_id: str) -> str:
    return f"[Open the report](#/experiments/{experiment_id}/runs/{run_id}/artifacts/report.html?{_WORKFLOW})"


def _runs_page(experiment_id: str, has_view: bool = True) -> str:
    return f"/#/experiments/{experiment_id}/runs?{_WORKFLOW}" + f"&viewStateShareKey={_VIEW}" * has_view


def latest_page(client: MlflowClient) -> str:
    """The path of the experiment that has the latest run."""
    experiments = {each.experiment_id: each for each in client.search_experiments()}
    for run in client.search_runs(list(experiments), max_results=1):
        experiment = experiments[run.info.experiment_id]
        return _runs_page(experiment.experiment_id, _VIEW_TAG in experiment.tags)
    return "/"
