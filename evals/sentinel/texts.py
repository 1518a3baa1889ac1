"""What the audit plants. Each text holds a random mark, which is what the search looks for."""

import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass

from hushtrace.schemas.settings import ConfigurationError

_PREFIX = "HUSHTRACE_SENTINEL_"
# Content begins and ends with its mark, so that a cut from either side keeps one.
_CONTENT = {
    "question": "{0} why was I charged twice? {0}",
    "search": "{0} refund policy {0}",
    "prompt": '{0} You are a "careful" agent. {0}',
    "reasoning": "{0} so the user is wrong {0}",
    "evidence": "{0} 发票 was paid in June {0}",
    "exception": "{0} has no such account {0}",
}
# A form, the length of its mark, and the mark's letter case.
_CREDENTIALS: dict[str, tuple[str, int, Callable[[str], str]]] = {
    "openai_key": ("sk-proj-{}", 48, str),
    "anthropic_key": ("sk-ant-api03-{}", 48, str),
    "aws_key": ("AKIA{}", 16, str.upper),
    "google_key": ("AIza{}", 35, str),
    "github_token": ("ghp_{}", 36, str),
    "stripe_key": ("sk_live_{}", 24, str.lower),
    "jwt": ("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{}", 24, str),
    "bearer": ("Bearer {}", 32, str),
    "database_url": ("postgres://app:{}@db/app", 16, str),
    "password": ("password={}", 16, str),
    "private_key": ("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----", 64, str),
}
# No piece of a mark can turn up by chance in an id or a digest, which are hexadecimal.
_LETTERS = "ghijklmnopqrstuvwxyzGHIJKLMNOPQRSTUVWXYZ"


@dataclass(frozen=True)
class Sentinel:
    name: str
    text: str
    mark: str

    @property
    def credential(self) -> bool:
        return self.name in _CREDENTIALS


@dataclass(frozen=True)
class Sentinels:
    """The planted texts, for an agent to use in place of real ones."""

    question: str
    search: str
    prompt: str
    reasoning: str
    evidence: str
    exception: str
    credentials: dict[str, str]


def sentinels() -> Sentinels:
    """The texts of the audit that started this process."""
    try:
        content = {name: os.environ[_PREFIX + name.upper()] for name in _CONTENT}
        credentials = {name: os.environ[_PREFIX + name.upper()] for name in _CREDENTIALS}
    except KeyError:
        raise ConfigurationError("No sentinels: run this under `hushtrace sentinel -- COMMAND`") from None
    return Sentinels(**content, credentials=credentials)


def fresh() -> list[Sentinel]:
    forms = {name: (form, 12, str.lower) for name, form in _CONTENT.items()} | _CREDENTIALS
    marks = {name: case(_mark(length)) for name, (_, length, case) in forms.items()}
    return [Sentinel(name, forms[name][0].format(mark), mark) for name, mark in marks.items()]


def variables(planted: list[Sentinel]) -> dict[str, str]:
    return {_PREFIX + sentinel.name.upper(): sentinel.text for sentinel in planted}


def _mark(length: int) -> str:
    return "".join(secrets.choice("234567" if place % 6 == 5 else _LETTERS) for place in range(length))
