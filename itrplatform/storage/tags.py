"""The stable tags under which fitted objects are saved, so that their classes can move or be renamed."""

from importlib import import_module

from itrplatform.extension.registry import default_registry
from itrplatform.storage.migrations import VERSION_1_TYPES

TAGGED = "itrplatform.saved"
"""Stands in a file where the module of a tagged class would."""

_CORE_TYPES = {
    "column": "itrplatform.table.encoder.Column",
    "no_rule": "itrplatform.policy.rule.NoRule",
    "outcome_model": "itrplatform.policy.rule.OutcomeModel",
    "spend_model": "itrplatform.policy.rule.SpendModel",
    "separate_arms": "itrplatform.learn.model.SeparateArms",
}


def saved_types() -> dict[str, str]:
    """The qualified name of the class behind each tag."""
    types = dict(_CORE_TYPES)
    for announced in default_registry().announced("register_saved_types"):
        types |= announced
    return types


def tag_in_file(module: str, name: str) -> str | None:
    """The tag that a file means by this module and name, if any."""
    return name if module == TAGGED else VERSION_1_TYPES.get(f"{module}.{name}")


def import_class(qualified_name: str) -> type:
    module, _, name = qualified_name.rpartition(".")
    found: type = getattr(import_module(module), name)
    return found
