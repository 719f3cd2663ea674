"""Loading a policy from a folder or an address."""

import os
import re
from dataclasses import replace
from itertools import zip_longest
from os import PathLike
from typing import Any

from itrplatform.addresses import is_address
from itrplatform.errors import ItrError, quoted
from itrplatform.extension.registry import Registry, default_registry
from itrplatform.policy.constant import ConstantPolicy
from itrplatform.policy.policy import Policy
from itrplatform.policy.rule import FittedRule
from itrplatform.policy.spec import PolicySpec
from itrplatform.policy.storing import Unavailable
from itrplatform.storage.archive import Archive
from itrplatform.storage.packing import Packed


def load_policy(
    address: str | PathLike[str],
    *,
    tracking: object = None,
    allow_pickle: bool = False,
    registry: Registry | None = None,
) -> Policy:
    """Open a saved policy.

    Parameters
    ----------
    address
        A folder, also in an object store, or an MLflow model URI such as `models:/offers@champion`.
    tracking
        Which store a URI refers to, as in `run`.
    allow_pickle
        Whether code that came with the policy may run. `ITR_ALLOW_PICKLE=true` in the environment also allows
        it.
    registry
        Where names are looked up, if not in the default registry.

    Returns
    -------
    Policy
    """
    if not isinstance(address, str | PathLike):
        raise ItrError(f"A policy's address is a folder or a model URI, not {quoted(address)}.")
    archive = _fetch(address, tracking, registry or default_registry())
    return restore_policy(archive.content, archive, allow_pickle)


def restore_policy(entry: dict[str, Any], archive: Archive, allow_pickle: bool) -> Policy:
    if "unsaved" in entry:
        raise ItrError(entry["unsaved"])
    allow_pickle = allow_pickle or os.environ.get("ITR_ALLOW_PICKLE", "").lower() in ("true", "1")
    return _assemble(entry, _packed(entry, archive).unpack(entry["spec"]["name"], allow_pickle))


def unavailable_policy(entry: dict[str, Any], archive: Archive, reason: str) -> Policy:
    """A policy that can be described and saved again, but gives the reason when asked to assign."""
    rule = Unavailable(reason)
    if "rules" in entry:
        rule = replace(rule, packed=_packed(entry, archive))
    return _assemble(entry, [rule] * len(entry["scales"]))


def _packed(entry: dict[str, Any], archive: Archive) -> Packed:
    return Packed(
        entry["encoding"], archive.parts[entry["rules"]], entry["requires"], entry.get("unsafe", "")
    )


def _assemble(entry: dict[str, Any], stored: list[Any]) -> Policy:
    """`stored` has the stages' rules, then their outcome models and their spend models, if any were saved."""
    count = len(entry["scales"])
    stages = zip_longest(stored[:count], entry["scales"], stored[count : 2 * count], stored[2 * count :])
    fitted = (
        FittedRule(
            rule,
            **scale | {"learned": tuple(scale.get("learned", ()))},
            outcome_model=outcomes,
            spend_model=spend,
        )
        for rule, scale, outcomes, spend in stages
    )
    spec = PolicySpec.model_validate(entry["spec"])
    policy_type = ConstantPolicy if spec.everyone else Policy
    return policy_type(spec, tuple(fitted), entry.get("version"))


def _fetch(address: str | PathLike[str], tracking: object, registry: Registry) -> Archive:
    if isinstance(address, str) and re.match(r"[a-z][\w+-]+:/", address) and not is_address(address):
        for loader in registry.announced("register_policy_loaders"):
            if fetching := loader(address, tracking):
                with fetching as folder:
                    return Archive.read("policy", folder)
        raise ItrError(
            f"No installed plugin loads policies from {address.partition(':')[0]}: addresses. "
            "Give a folder, or a model URI such as models:/name@alias."
        )
    return Archive.read("policy", address)
