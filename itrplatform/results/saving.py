"""A result as a folder. A policy that will not save or load costs only that policy."""

import warnings
from os import PathLike
from typing import Any

from itrplatform.errors import ItrError, ItrWarning
from itrplatform.evaluation.metric import list_metric_types
from itrplatform.extension.registry import default_registry
from itrplatform.policy.budget import Budget
from itrplatform.policy.loading import restore_policy, unavailable_policy
from itrplatform.policy.policy import Policy
from itrplatform.policy.storing import describe_policy, store_rules
from itrplatform.recommendation.recommendation import build_recommendation
from itrplatform.results.codec import Codec
from itrplatform.storage.archive import Archive


def save_fields(kept: dict[str, Any], policies: dict[str, Policy], path: str | PathLike[str]) -> None:
    archive = Archive("result", {}, {})
    archive.content.update(
        result=Codec(archive).encode(kept),
        policies={name: _store(policy, archive) for name, policy in policies.items()},
    )
    archive.write(path)


def load_fields(path: str | PathLike[str], allow_pickle: bool) -> dict[str, Any]:
    archive = Archive.read("result", path)
    entries = archive.content["policies"]
    policies = {name: _restore(entry, archive, allow_pickle) for name, entry in entries.items()}
    fields = Codec(archive).decode(archive.content["result"])
    if "recommendation" not in fields:  # formats 1 and 2
        budget = fields["about"].get("budget")
        fields["recommendation"] = build_recommendation(
            fields["findings"],
            fields["gate"],
            None if budget is None else Budget.of(budget),
            fields["settings"]["outcome"],
            fields.pop("fallback_policy", None),
        )
    views = {name: each.view for name, each in list_metric_types(default_registry()).items()}
    return {**fields, "policies": policies, "views": views}


def _store(policy: Policy, archive: Archive) -> dict[str, Any]:
    description = describe_policy(policy.spec, policy.rules, policy.version)
    try:
        return description | store_rules(policy.name, policy.rules, archive)
    except ItrError as error:
        warnings.warn(f"{error} The rest of the result is saved.", ItrWarning, stacklevel=5)
        return description | {"unsaved": str(error)}


def _restore(entry: dict[str, Any], archive: Archive, allow_pickle: bool) -> Policy:
    try:
        return restore_policy(entry, archive, allow_pickle)
    except ItrError as error:
        warnings.warn(f"{error} The rest of the result is loaded.", ItrWarning, stacklevel=5)
        return unavailable_policy(entry, archive, str(error))
