"""What the product raises and warns with."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Self

_CHOICES_SHOWN = 20
# A password may hold any character, so it runs to the line's last @. A host's port is not one.
_PASSWORD_IN_ADDRESS = re.compile(r"(://[^\s:/\[]*:)(?!\d+(?:[/.,;:)'\"][^\s@]*)?(?:\s|$)).*@")
_TOKEN_AS_USER = re.compile(r"(?i)(https?://)[^\s:/@]+@")
_PASSWORD_AS_OPTION = re.compile(
    r"(?i)([?&;]\w*(?:pass|passwd|password|pwd|token|secret|key|sig|signature|credential)=)[^&;'\"\n]*"
)
_PUBLIC_OPTIONS = ("region", "scheme", "endpoint_override")


def mask_passwords(text: str) -> str:
    """Hide the password of every address in a text.

    Parameters
    ----------
    text : str
        A message that may quote an address such as ``postgresql://user:password@host/db``.

    Returns
    -------
    str
        The text with ``***`` in place of each password. Shorten it afterwards, never before.
    """
    text = _TOKEN_AS_USER.sub(r"\1***@", _PASSWORD_IN_ADDRESS.sub(r"\1***@", text))
    return _PASSWORD_AS_OPTION.sub(r"\1***", text)


def without_credentials(address: str) -> str:
    """A store's address as it may be logged, which still works if the credentials are in the environment.

    Parameters
    ----------
    address
        Such as ``s3://key:secret@bucket/trial.csv?region=eu-west-1``. A local path is left as it is.

    Returns
    -------
    str
    """
    if "://" not in address:
        return address
    place, _, options = re.sub(r"://[^/:]*:[^?]*@", "://", address).partition("?")
    kept = [each for each in options.split("&") if each.partition("=")[0] in _PUBLIC_OPTIONS]
    return f"{place}?{'&'.join(kept)}" if kept else place


def quoted(given: object, most: int = 80) -> str:
    """The start of a user's value, for a message."""
    return mask_passwords(repr(given))[:most]


class ItrError(Exception):
    """A mistake that the user can fix. The message names the cause and the fix.

    Parameters
    ----------
    message
        What is wrong, and what to do. Passwords in it are masked.
    """

    def __init__(self, message: object = "") -> None:
        super().__init__(mask_passwords(str(message)))

    @classmethod
    def unknown(cls, kind: str, name: object, choices: Iterable[object]) -> Self:
        """The error for a name that is not among `choices`, with the nearest one that is.

        Parameters
        ----------
        kind
            What was named, such as "learner".
        name
            What the user wrote.
        choices
            The names that exist.

        Returns
        -------
        ItrError
        """
        valid = {str(choice).casefold(): choice for choice in choices}
        nearest = get_close_matches(str(name).casefold(), valid, n=1, cutoff=0.5)
        hint = f" Did you mean {valid[nearest[0]]!r}?" if nearest else ""
        listed = ", ".join(map(repr, list(valid.values())[:_CHOICES_SHOWN])) or "nothing"
        more = f" and {len(valid) - _CHOICES_SHOWN} more" if len(valid) > _CHOICES_SHOWN else ""
        return cls(f"Unknown {kind} {name!r}.{hint} Choose from {listed}{more}.")


class IncompleteRunError(Exception):
    """The evaluation finished, but an action that was requested with it failed, such as a registration."""


class ItrWarning(UserWarning):
    """Something that the user should know, but that leaves the result valid."""


LIMITS = {
    "arms": 100,
    "stages": 20,
    "treatment sequences": 1024,
    "folds": 100,
    "repeats": 100,
    "budgets": 200,
    "segments": 300,
    "bytes in a study file": 1_000_000,
}
"""Sizes past which input is refused at once. Each is well above what real studies bring."""


def check_limit(what: str, count: int, remedy: str) -> None:
    if count > LIMITS[what]:
        raise ItrError(f"Found {count:,} {what}; the limit is {LIMITS[what]:,}. {remedy}")
