"""`itr run`, `itr evaluate`, `itr plan` and `itr demo`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from itrplatform.addresses import locate
from itrplatform.cli.assigning import read_budget
from itrplatform.cli.json_output import describe_result, print_json_on_exit
from itrplatform.cli.terminal import (
    DATA_HELP,
    REJECTED,
    data_argument,
    log_phases,
    progress_bar,
    say,
    tell,
)
from itrplatform.errors import IncompleteRunError, ItrError
from itrplatform.extension.registry import default_registry
from itrplatform.files import check_apart, check_writable, resolved, shown

if TYPE_CHECKING:
    from itrplatform.pipeline.study_file import StudyFile
    from itrplatform.results.result import Result

File = Annotated[Path, typer.Argument(metavar="STUDY.yaml", help="The study file; `itr init` drafts one.")]
Data = Annotated[str | None, typer.Option(metavar="PATH", help=f"Replaces the file's data. {DATA_HELP}")]
Json = Annotated[bool, typer.Option("--json", help="Print the result, or the error, as JSON.")]
Output = Annotated[str | None, typer.Option("--output", "-o", help="Save the result to this folder.")]
Report = Annotated[str | None, typer.Option(help="Write the HTML report to this file.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Log each phase to standard error.")]
Untracked = Annotated[bool, typer.Option("--no-tracking", help="Log nothing to the tracker.")]


def run(
    study: File,
    data: Data = None,
    as_json: Json = False,
    output: Output = None,
    save_policy: Annotated[
        str | None, typer.Option(help="Save the recommended policy to this folder.")
    ] = None,
    report: Report = None,
    untracked: Untracked = False,
    verbose: Verbose = False,
) -> None:
    """Learn policies, and say whether personalizing helps."""
    with print_json_on_exit(as_json) as document, log_phases(verbose):
        file = _load(study, data, untracked)
        _check_outputs(file.data_path, report, result=output, policy=save_policy)
        if save_policy and file.job != "run":
            raise ItrError(f"{study} names no learners, so there will be no policy for --save-policy.")
        with progress_bar() as progress:
            result = file.carry_out(file.job, progress)
        _deliver(result, document if as_json else None, output, report, save_policy)


def evaluate(
    study: File,
    data: Data = None,
    policy: Annotated[
        list[str] | None, typer.Option(metavar="ADDRESS", help="A saved policy's folder or model URI.")
    ] = None,
    score: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="A column of scores.")] = None,
    rule: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="A column of arms.")] = None,
    as_json: Json = False,
    output: Output = None,
    report: Report = None,
    untracked: Untracked = False,
    verbose: Verbose = False,
) -> None:
    """Evaluate fixed scores, rules or saved policies.

    They come from the file's `scores` and `rules`, unless --policy, --score or --rule is given. Each of
    those may be repeated. With none at all, this is a plain readout of the arms.
    """
    with print_json_on_exit(as_json) as document, log_phases(verbose):
        file = _load(study, data, untracked)
        _check_outputs(file.data_path, report, result=output)
        if policy or score or rule:
            policies = {address: {"policy": address} for address in policy or ()}
            file = file.updated(scores={name: name for name in score or ()} | policies, rules=rule or {})
        with progress_bar() as progress:
            result = file.carry_out("evaluate", progress)
        _deliver(result, document if as_json else None, output, report)


def plan(
    result: Annotated[str, typer.Argument(metavar="RESULT", help="A folder that `itr run --output` saved.")],
    power: Annotated[float, typer.Option(help="The wanted chance of showing a gain.")] = 0.8,
    gain: Annotated[float | None, typer.Option(help="The true gain a unit; by default the estimate.")] = None,
    units: Annotated[int | None, typer.Option(help="Find the gain that this many units can show.")] = None,
    versus: Annotated[str | None, typer.Option(metavar="BASELINE", help="By default, one-for-all.")] = None,
    budget: Annotated[str | None, typer.Option(metavar="CAP", help="One of the run's budgets.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the answer as JSON.")] = False,
) -> None:
    """Say how many units a new experiment needs to show the gain."""
    from itrplatform.results.result import load_result

    with print_json_on_exit(as_json) as document:
        size = load_result(result).plan(power, gain, versus, budget and read_budget(budget), units=units)
        document.update(vars(size))
    if not as_json:
        say(str(size))


def demo(
    as_json: Json = False, output: Output = None, report: Report = None, untracked: Untracked = False
) -> None:
    """Run a whole study on a simulated marketing campaign."""
    from itrplatform import datasets
    from itrplatform.pipeline import api

    with print_json_on_exit(as_json) as document:
        _check_outputs(None, report, result=output)
        tell("A simulated marketing campaign: none of these customers is real.\n")
        with progress_bar() as progress:
            study = datasets.campaign(4_000).study()
            result = api.run(
                study, ["auto", "policy_tree"], budgets=[0.2], tracking=not untracked, progress=progress
            )
        _deliver(result, document if as_json else None, output, report)
    tell("For your own data, start with: itr init DATA --output study.yaml")


def _load(study: Path, data: str | None, untracked: bool) -> StudyFile:
    from itrplatform.pipeline.study_file import StudyFile

    file = StudyFile.load(study, default_registry()).updated(tracking=False if untracked else None)
    return file if data is None else file.with_data(data_argument(data))


def _check_outputs(
    data: str | None, report: str | None, result: str | None, policy: str | None = None
) -> None:
    """Before any fitting, so that a slip in a name does not cost the run."""
    from itrplatform.report.page import check_report_name
    from itrplatform.storage.archive import check_replaceable

    places = [place for place in (report, result, policy) if place]
    for place in places:
        check_apart(place, data)
        check_writable(place)
    if len({resolved(place) for place in places}) < len(places):
        raise ItrError("Give --report, --output and --save-policy a place each.")
    if report:
        check_report_name(report)
    if result:
        check_replaceable("result", locate(result))
    if policy:
        check_replaceable("policy", locate(policy))


def _deliver(
    result: Result,
    document: dict[str, Any] | None,
    output: str | None,
    report: str | None,
    policy: str | None = None,
) -> None:
    """Print `result` or add it to the JSON `document`, write the outputs, and exit by its recommendation."""
    if document is None:
        say(str(result))
    else:
        document.update(describe_result(result))
    if result.run_id:
        tell(f"\nLogged as run {result.run_id}. To browse it: itr ui")
    if report:
        result.report(report)
        tell(f"Wrote the report to {shown(report)}.")
    if output:
        result.save(output)
        tell(f"Saved the result to {shown(output)}.")
    recommendation = result.recommendation
    if not recommendation.is_approved:
        if policy:
            cause = (
                "The gate failed"
                if recommendation.status == "gate_failed"
                else "The recommendation is withheld"
            )
            tell(f"{cause}, so no policy was saved to {shown(policy)}.")
        raise typer.Exit(REJECTED)
    if policy:
        result.policy().save(policy)
        tell(f"Saved the policy {recommendation.policy_name!r} to {shown(policy)}.")
    if result.errors:
        raise IncompleteRunError(" ".join(result.errors))
