"""Keep passwords and other secrets out of logs, errors and tables."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

PASSWORDS = (
    re.compile(r"(://[^:/\s'\"]*:)(?![0-9]+/[^@\s]*(?:\s|$))\S+(?=@)"),
    re.compile(r"((?:password|pwd)=)(?:'[^']*'|[^\s&;'\"]+)", re.IGNORECASE),
)

_secrets: ContextVar[Mapping[str, str]] = ContextVar("secrets", default=frozendict())


@contextmanager
def register_secrets(secrets: Mapping[str, str]) -> Iterator[None]:
    """Within the block, make `redact_text` replace each key of `secrets` with its value."""
    token = _secrets.set(secrets)
    try:
        yield
    finally:
        _secrets.reset(token)


def contains_password(text: str) -> bool:
    return any(password.search(text) for password in PASSWORDS)


def redact_text(text: str, secrets: Mapping[str, str] | None = None) -> str:
    """Replace `secrets`, by default the registered ones, and the password of any URL or connection string."""
    if replacements := secrets or _secrets.get():
        # Redacting a short secret where it happens to occur inside a longer word would reveal it.
        longest_first = sorted(replacements, key=len, reverse=True)
        patterns = (re.escape(each) if len(each) > 5 else rf"(?<!\w){re.escape(each)}(?!\w)" for each in longest_first)
        text = re.sub("|".join(patterns), lambda match: replacements[match[0]], text)
    for password in PASSWORDS:
        text = password.sub(r"\1***", text)
    return text


def redact_values(values: Mapping[str, object]) -> dict[str, object]:
    """Redact all text in a JSON-like mapping."""

    def redact_value(value: object) -> object:
        match value:
            case str():
                return redact_text(value)
            case list() | tuple():
                return list(map(redact_value, value))
            case Mapping():
                return redact_values(value)
        return value

    return {key: redact_value(value) for key, value in values.items()}
