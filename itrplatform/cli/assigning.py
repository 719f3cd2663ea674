"""`itr assign`, `itr check` and `itr sql`."""

from __future__ import annotations

import re
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from itrplatform.addresses import is_address, locate
from itrplatform.cli.json_output import print_json_on_exit
from itrplatform.cli.terminal import DATA_HELP, REJECTED, data_argument, progress_bar, say, tell
from itrplatform.errors import ItrError
from itrplatform.files import check_apart, resolved, shown

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from itrplatform.policy.assigner import Assigner
    from itrplatform.policy.budget import Budget
    from itrplatform.policy.policy import Policy
    from itrplatform.table.connector import Connector

Address = Annotated[str, typer.Argument(metavar="POLICY", help="A saved policy or result, or a model URI.")]
Name = Annotated[
    str | None, typer.Option("--policy", metavar="NAME", help="Which of a saved result's policies.")
]
Pickle = Annotated[
    bool, typer.Option("--allow-pickle", help="Load a policy that holds pickled code, which then runs.")
]


def assign(
    policy: Address,
    data: Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)],
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", help="A .csv, .csv.gz, .tsv or .parquet file. By default, print CSV."),
    ] = None,
    name: Name = None,
    budget: Annotated[
        str | None, typer.Option(metavar="CAP", help="A hard cap: a share (0.2), count=500 or spend=1000.")
    ] = None,
    explore: Annotated[
        float,
        typer.Option(min=0, max=1, help="Give this share a random arm, and write every arm's probability."),
    ] = 0.0,
    seed: Annotated[
        int | None,
        typer.Option(min=0, max=2**31 - 1, help="Repeats the exploration draw of rows that have no id."),
    ] = None,
    stage: Annotated[int, typer.Option(help="The decision to make, counting from 0.")] = 0,
    column: Annotated[str, typer.Option(help="The name of the new column.")] = "assigned_arm",
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy only this column. May be repeated.")
    ] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Assign a Parquet folder on this Dask cluster, into a folder."),
    ] = None,
    allow_pickle: Pickle = False,
) -> None:
    """Give each row of a table an arm.

    The table is read a batch at a time, and its columns are copied to the output.
    """
    import numpy as np

    from itrplatform.cli.writing import table_writer
    from itrplatform.extension.registry import default_registry
    from itrplatform.policy.assigner import Assigner
    from itrplatform.table.connector import open_source

    if Path(policy).is_file():
        raise ItrError(f"{policy} is a file, but a saved policy is a folder. Write: itr assign POLICY DATA")
    source = open_source(data_argument(data), default_registry())
    if output:
        check_apart(output, getattr(source, "path", None))
    cap = None if budget is None else read_budget(budget)
    assigner = Assigner(_load(policy, name, allow_pickle), column, stage, cap, explore, seed)
    if scheduler:
        if explore or keep or not output:
            raise ItrError("With --scheduler, give a folder as --output, and neither --explore nor --keep.")
        _assign_on_cluster(assigner, source, output, scheduler)
        return
    counts: Counter[object] = Counter()
    with table_writer(output or sys.stdout.buffer) as write, progress_bar() as progress:
        arms = (*assigner.policy.arms(stage), "not eligible")
        for (frame, stored), arm, chances in assigner.assign(assigner.read(source)):
            if output and resolved(output).suffix.lower() == ".parquet":
                stored = _with_parsed_numbers(stored, frame, assigner)
            write(assigner.with_arms(_kept(stored, keep), arm, chances))
            counts.update({arms[each]: n for each, n in zip(*np.unique_counts(arm), strict=True)})
            progress("Assigning rows", counts.total(), None)
    written = f", written to {shown(output)}" if output else ""
    shares = "".join(f"\n  {arm}: {n:,} ({n / counts.total():.1%})" for arm, n in counts.most_common())
    tell(f"Assigned {counts.total():,} rows by {assigner.policy.name!r}{written}.{shares}")
    if explore:
        stated = dict(zip(assigner.policy.arms(stage), assigner.probability_columns, strict=True))
        tell(f"To evaluate this rollout, give its study:\n  treatment: {column}\n  probabilities: {stated}")


def check(
    policy: Address,
    data: Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)],
    name: Name = None,
    stage: Annotated[int, typer.Option(help="The decision to make, counting from 0.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    allow_pickle: Pickle = False,
) -> None:
    """Compare a table with the rows that a policy learned from. Exit code 3: something drifted."""
    with print_json_on_exit(as_json) as document:
        drift = _load(policy, name, allow_pickle).check(data_argument(data), stage=stage)
        document.update(passed=drift.passed, rows=drift.rows, findings=drift.findings.to_dict("records"))
    if not as_json:
        say(str(drift))
    if not drift.passed:
        raise typer.Exit(REJECTED)


def sql(
    policy: Address,
    name: Name = None,
    dialect: Annotated[str | None, typer.Option(help="The database, such as postgresql or mysql.")] = None,
    stage: Annotated[int, typer.Option(help="The decision to make, counting from 0.")] = 0,
    allow_pickle: Pickle = False,
) -> None:
    """Print a policy tree or a constant policy as a SQL expression."""
    # Not `say`, which would change a label that holds a control code.
    sys.stdout.write(_load(policy, name, allow_pickle).to_sql(dialect, stage=stage) + "\n")


def _load(address: str, name: str | None, allow_pickle: bool) -> Policy:
    """Load a saved policy or, of a saved result, the policy `name` or else the recommended one."""
    from itrplatform import load_policy, load_result

    if (is_address(address) or ":/" not in address[2:]) and (locate(address) / "result.json").is_file():
        result = load_result(address, allow_pickle=allow_pickle)
        policy = result.policy(name)
        if name and result.budget and policy.spec.threshold is None:
            tell(f"Warning: a named policy does not store the run's budget, {result.budget.label}.")
        return policy
    if name:
        raise ItrError(
            f"--policy picks from a result that `itr run --output` saved, and {address} is not one."
        )
    return load_policy(address, allow_pickle=allow_pickle)


def _assign_on_cluster(assigner: Assigner, source: Connector, output: str, scheduler: str) -> None:
    from itrplatform import assign_partitions

    with progress_bar() as progress:
        assign_partitions(
            assigner.policy, source, output, budget=assigner.budget, stage=assigner.stage,
            column=assigner.column,
            scheduler=scheduler, progress=progress,
        )  # fmt: skip
    tell(f"Wrote the arms to {shown(output)}.")


def read_budget(text: str) -> Budget:
    from itrplatform.pipeline.strict_yaml import parse_yaml
    from itrplatform.policy.budget import Budget

    percent = re.fullmatch(r"(\d+(\.\d+)?) ?%", text)
    try:
        return Budget.of(
            float(percent[1]) / 100 if percent else parse_yaml(text.replace("=", ": "), "--budget")
        )
    except ItrError:
        raise ItrError(
            f"Bad --budget {text!r}. Give a share (0.2 or 20%), count=500, spend=1000 or "
            f"count={{ARM=50}}, in plain digits."
        ) from None


def _kept(stored: pa.Table, keep: list[str] | None) -> pa.Table:
    from itrplatform.table.columns import locate_columns

    return stored.select(locate_columns(stored.column_names, dict.fromkeys(keep))) if keep else stored


def _with_parsed_numbers(stored: pa.Table, frame: pd.DataFrame, assigner: Assigner) -> pa.Table:
    """A text file has no types. The columns that the policy read as numbers are known to be numbers."""
    import pyarrow as pa

    from itrplatform.table.columns import holds_numbers, locate_columns, select_columns

    read = select_columns(frame, names := assigner.policy.required_columns(assigner.stage))
    for position, (_, column) in zip(locate_columns(stored.column_names, names), read.items(), strict=True):
        if holds_numbers(column) and stored.schema[position].type in (pa.string(), pa.large_string()):
            stored = stored.set_column(position, stored.column_names[position], pa.array(column))
    return stored
