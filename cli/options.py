"""Options that mean the same in every command."""

import re
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated

import typer

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def moment(text: str, direction: int = -1) -> datetime:
    """A date, an RFC 3339 time, or a span such as `24h` counted from now. A time with no zone is UTC."""
    try:
        if span := re.fullmatch(r"(\d+)([smhdw])", text):
            return datetime.now(UTC) + direction * timedelta(**{_UNITS[span[2]]: int(span[1])})
        time = datetime.fromisoformat(text.upper())
    except (ValueError, OverflowError):
        raise typer.BadParameter(
            "give a date (2026-06-01), an RFC 3339 time, or a span such as 24h or 7d"
        ) from None
    return time.replace(tzinfo=time.tzinfo or UTC)


def _time(help: str, direction: int = -1) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        parser=partial(moment, direction=direction), metavar="TIME", help=help
    )
    return option


Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
Tenant = Annotated[str | None, typer.Option(metavar="NAME", help="Only this tenant.")]
OneTenant = Annotated[str | None, typer.Option(metavar="NAME", help="Needed if there are several.")]
Limit = Annotated[int, typer.Option(min=1, max=100_000, help="At most this many, newest first.")]
Since = Annotated[datetime | None, _time("From this time: a date (UTC), RFC 3339, 24h or 7d.")]
Until = Annotated[datetime | None, _time("Before this time.")]
Expiry = Annotated[datetime | None, _time("When it stops working: a date (UTC), RFC 3339, 24h or 30d.", +1)]
