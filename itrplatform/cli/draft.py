"""A first study file. It proposes columns, and leaves what cannot be guessed safely to the user."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from itrplatform.addresses import is_address
from itrplatform.arrays import Label
from itrplatform.errors import ItrError
from itrplatform.table.columns import is_code_name, read_labels, read_numbers
from itrplatform.table.connector import Connector
from itrplatform.table.encoder import learn_column

_ROWS_SEEN = 100_000
_MOST_ARMS = 12
_TREATMENT = (
    "treatment",
    "arms?",
    "variant",
    "treat(ed)?",
    "assign(ed|ment)?",
    "condition",
    "segment",
    "group",
    "[awtz]",
)
_OUTCOME = (
    "outcome",
    "y",
    "conver(ted|sions?)",
    "revenue",
    "spend",
    "purchased?",
    "response",
    "target",
    "visit",
    "score",
)
_TIME = ("(assign|randomi[sz]|enrol|expos|allocat)[a-z]*", "date", "day", "time(stamp)?", "ts")
_ID = re.compile(r"(?i:(^|[\W_])(id(num)?|uuid|guid|key)$)|^(?i:id_)|[a-z]I[dD]$|^$")

_TEMPLATE = """\
# Drafted from {rows:,} rows. Fill in `control` and `design`, and choose the `features`.
data: {data}

# Proposed where a column's name suggests it. Check both.
treatment: {treatment}
outcome: {outcome}
# minimize: true    # if a lower outcome is better

# The arm that the others are compared with. A wrong choice flips every sign.
control:    # {arms}

# randomized only if chance decided the arms; otherwise observational.
design:
{probabilities}
# Uncomment the columns that a rule may use. Each must have been known BEFORE treatment.
features:
{features}

{id}
{time}    # when each unit was assigned; a changed split is then allowed for
# cluster: COLUMN    # groups that were assigned together
# strata: COLUMN     # groups within which arms were randomized

# If treating costs something: what one unit of the outcome is worth, and what each arm costs.
# value: 1
# costs: {{ARM: 0.1}}
# spent: COLUMN      # a cost that is seen only afterwards

learners: [auto]     # add policy_tree for a rule that people can read
# budgets: [0.2]     # what if only a fifth can be treated? Or {{count: 500}}, or {{spend: 1000}}
# min_gain: 0.01     # the smallest gain per unit that matters
folds: 5
seed: 0"""


def draft_study(source: Connector, folder: Path) -> str:
    """The text of a study file that will stand in `folder`."""
    frame = next(iter(source.batches())).head(_ROWS_SEEN)
    frame = frame.loc[:, ~frame.columns.duplicated()].rename(columns=str)
    if frame.empty:
        raise ItrError("The table has no rows. Check the export that wrote it.")
    kinds = {name: _kind(frame[name]) for name in frame.columns}
    ids = [name for name in kinds if _ID.search(name) and frame[name].is_unique]
    codes = [name for name in kinds if name not in ids and _holds_numeric_codes(frame[name], kinds[name])]
    kinds |= {name: _kind(frame[name].astype("category")) for name in codes}
    readable = [name for name in kinds if not kinds[name].startswith("unreadable") and not _ID.search(name)]
    dates = [name for name in readable if kinds[name].startswith("date")]
    # A date that names something else, such as signup_date, is a feature.
    time = _named(dates, _TIME[:1]) or next(
        (name for name in dates if re.fullmatch("|".join(_TIME), name, re.I)), None
    )
    few = [name for name in readable if name not in dates and 2 <= frame[name].nunique() <= _MOST_ARMS]
    evenness = {name: _evenness(frame[name]) for name in few}
    named_treatment = _named(few, _TREATMENT)
    treatment = named_treatment or max(few, key=evenness.__getitem__, default=None)
    numeric = [name for name in readable if kinds[name].startswith(("number", "flag")) and name != treatment]
    numeric = [name for name in numeric if not name.startswith("probability_")]
    named_outcome = _named(numeric, _OUTCOME)
    outcome = named_outcome or (numeric[-1] if numeric else None)
    arms, about_arms = _arms(frame[treatment]) if treatment else ((), "one of the treatment's labels")
    # What `itr assign --explore` wrote.
    stated = {arm: f"probability_{arm}" for arm in arms if f"probability_{arm}" in kinds}
    taken = (treatment, outcome, time, *ids, *stated.values())
    features = {_yaml(name): kind for name, kind in kinds.items() if name not in taken}
    width = max(map(len, features), default=0)
    return _TEMPLATE.format(
        rows=len(frame),
        data=_yaml(_data(source, folder, [name for name in codes if name not in taken])),
        treatment=_proposal(treatment, sure=bool(named_treatment)),
        outcome=_proposal(outcome, sure=bool(named_outcome)),
        arms=about_arms,
        probabilities=f"probabilities: {_yaml(stated)}\n" if stated else "",
        features="\n".join(f"  # - {name:{width}}    # {kind}" for name, kind in features.items()),
        id=f"id: {_yaml(ids[-1])}" if any(ids) else "# id: COLUMN         # what identifies a unit",
        time=f"{'' if time else '# '}time: {_yaml(time or next(iter(dates), 'COLUMN'))}",
    )


def _proposal(column: str | None, sure: bool) -> str:
    """A column whose name does not say what it is stays in a comment."""
    return _yaml(column) if sure or column is None else f"   # perhaps {_yaml(column)}"


def _arms(treatment: pd.Series) -> tuple[tuple[Label, ...], str]:
    """The arms, and a comment that lists them or says what is wrong with them."""
    try:
        arms = read_labels(treatment)[1]
    except ItrError as error:
        return (), " ".join(str(error).split())
    return arms, f"one of {', '.join(map(_yaml, arms))}"


def _named(names: list[str], patterns: tuple[str, ...]) -> str | None:
    """The name that is the likeliest of the patterns, or else has it as a word."""
    for template in ("{}", r"(.*[\W_])?{}([\W_].*)?"):
        for pattern in patterns:
            for name in names:
                if re.fullmatch(template.format(pattern), name, re.IGNORECASE):
                    return name
    return None


def _evenness(column: pd.Series) -> float:
    counts = column.value_counts(dropna=False)
    return float(counts.min() / counts.max())


def _kind(column: pd.Series) -> str:
    try:
        learned = learn_column(column)
    except ItrError as error:
        return f"unreadable. {' '.join(str(error).split())}"
    levels = f" of {column.nunique():,}" if learned.categorical else ""
    missing = f", {np.mean(column.isna()):.1%} missing" if column.hasnans else ""
    return "empty" if learned.blank else f"{learned.kind}{levels}{missing}"


def _holds_numeric_codes(column: pd.Series, kind: str) -> bool:
    """Return whether a column of whole numbers is named like a code, so that its values have no order."""
    return (
        kind.startswith("number")
        and is_code_name(str(column.name))
        and not (read_numbers(column) % 1 > 0).any()
    )


def _data(source: Connector, folder: Path, codes: list[str]) -> object:
    """Return the value of the key `data`, with the columns `codes` as categories."""
    if codes and "categories" in type(source).model_fields:
        source = source.model_copy(update={"categories": (*source.spec().get("categories", ()), *codes)})
    spec = {
        key: value for key, value in source.spec().items() if key == "name" or key in source.model_fields_set
    }
    if "path" not in spec:
        return spec
    recognized = source.recognize(spec["path"]) == source
    if not is_address(spec["path"]):
        spec["path"] = min(os.path.relpath(spec["path"], folder), spec["path"], key=len)
    return spec["path"] if recognized else spec


def _yaml(value: object) -> str:
    """On one line, whatever the value holds."""
    if value is None:
        return ""
    odd = isinstance(value, str) and not (value.isprintable() and re.match(r"[^\W\d]|[./]+[^\W\d]", value))
    text = yaml.safe_dump(
        [value], default_flow_style=True, default_style='"' if odd else None, width=2**31, allow_unicode=True,
        sort_keys=False,
    )  # fmt: skip
    return text.strip()[1:-1]
