"""MLflow's server as `itr ui` starts it. Else a new browser opens every experiment on its traces."""

from typing import Any

_PREFER_RUNS = b"""<head><script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"'
</script>"""


def create_app() -> Any:
    from flask import Response, request
    from mlflow.server import app

    @app.after_request
    def prefer_runs(response: Response) -> Response:
        if request.path == "/" and response.status_code == 200:
            response.direct_passthrough = False
            response.set_data(response.get_data().replace(b"<head>", _PREFER_RUNS, 1))
        return response

    from mlflow.server.fastapi_app import app as served

    return served
