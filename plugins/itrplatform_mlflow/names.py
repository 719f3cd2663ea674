"""Users' text in the places where MLflow restricts or interprets it."""

import hashlib
import html
import os
import re

_LONGEST_KEY = 250
_LONGEST_WORD = 35


def is_key(key: str) -> bool:
    parts = key.split("/")
    if os.name == "nt" and ":" in key:
        return False
    return len(key) <= _LONGEST_KEY and all(re.fullmatch(r"(?!\.\.|\.$)[\w.: -]+", part) for part in parts)


def key_word(label: object) -> str:
    """A label as part of a key. One that has to change gains a hash, so that two never become one."""
    text = str(label)
    word = re.sub(r"[^\w. -]", "_", text)[:_LONGEST_WORD]
    return word if word == text else f"{word}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def markdown(text: object) -> str:
    """Markdown that shows the text as it is, on one line."""
    escaped = html.escape(" ".join(str(text).split()), quote=False)
    markup = r"[\\`*\[\]~|$#]|^[-+]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=\bwww)\.|@"
    return re.sub(markup, lambda found: f"&#{ord(found[0])};", escaped)


def model_name(text: str) -> str:
    return re.sub(r"""[/:.%"']""", "_", text)[:_LONGEST_KEY]
