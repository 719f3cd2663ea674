"""The JSON document that `--json` prints."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from itrplatform.cli.terminal import say
from itrplatform.errors import mask_passwords

if TYPE_CHECKING:
    import pandas as pd

    from itrplatform.results.result import Result


@contextmanager
def print_json_on_exit(is_enabled: bool) -> Iterator[dict[str, Any]]:
    """Yield a document that is printed when the block ends, with the key `error` if the block raises."""
    document: dict[str, Any] = {}
    try:
        yield document
    except typer.Exit:
        raise
    except Exception as error:
        document["error"] = {"type": type(error).__name__, "message": mask_passwords(str(error))}
        raise
    finally:
        if is_enabled and document:
            say(json.dumps(document, allow_nan=False))


def describe_result(result: Result) -> dict[str, Any]:
    diagnostics = result.diagnostics
    return {
        "recommendation": result.recommendation.model_dump(mode="json"),
        "verdict": result.verdict.model_dump(mode="json"),
        **({"gate": result.gate.model_dump(mode="json")} if result.gate else {}),
        "impact": [] if result.findings.plans.empty else _to_records(result.impact()),
        "table": _to_records(result.table()),
        "notes": list(map(mask_passwords, result.notes)),
        "diagnostics": {
            "contradictions": diagnostics.contradictions,
            "warnings": diagnostics.warnings,
            "checks": _to_records(diagnostics.checks),
        },
        "run_id": result.run_id,
    }


def _to_records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """Return the rows of `table`, with None for missing and infinite values."""
    cells = table.astype(object)
    return cells.where(cells.notna() & ~cells.isin([math.inf, -math.inf]), None).to_dict("records")
