"""Text for terminals. Users' text is never markup or an escape code, and an unknown is never a zero."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import typer

Row = Mapping[str, Any]
_COLOURS = {
    **dict.fromkeys(("ok", "completed"), "green"),
    **dict.fromkeys(("error", "failed", "denied", "dropped"), "red"),
    **dict.fromkeys(("limit", "cancelled", "abandoned", "uncertain", "unknown", "loop", "warning"), "yellow"),
}


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(text: str = "", **style: Any) -> None:
    typer.secho(printable(text), **style)


def emit(answer: Any, as_json: bool, show: Callable[[Any], None]) -> None:
    """Print the server's answer for a program or for a person."""
    if as_json:
        typer.echo(json.dumps(answer, indent=2))
    else:
        show(answer)


def table(heads: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()) -> None:
    """Aligned columns, one line a row. Nothing is cut, so that ids can be copied and lines searched."""
    from rich.cells import cell_len

    lines = [[printable(str(cell)) for cell in row] for row in (heads, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for head, cell, width in zip(heads, line, widths, strict=True):
            padding = " " * (width - cell_len(cell))
            if line is lines[0]:
                cell = typer.style(cell, bold=True)
            elif cell in _COLOURS:
                cell = typer.style(cell, fg=_COLOURS[cell])
            cells.append(padding + cell if head in right else cell + padding)
        typer.echo("  ".join(cells).rstrip())


def money(totals: Row) -> str:
    """Every digit of the cost, and at least the cents."""
    amount = Decimal(totals["cost_usd"])
    whole, _, fraction = f"{amount:,f}".partition(".")
    return _bound(f"${whole}.{fraction.rstrip('0'):0<2}", bool(amount), totals["cost_complete"])


def tokens(totals: Row, field: str) -> str:
    return _bound(f"{totals[field]:,}", bool(totals[field]), totals["usage_complete"])


def _bound(text: str, any_known: bool, complete: bool) -> str:
    return text if complete else f"≥ {text}" if any_known else "unknown"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "unknown"
    for unit, size in (("h", 3_600_000), ("min", 60_000), ("s", 1000)):
        if milliseconds >= size:
            return f"{milliseconds / size:.1f} {unit}"
    return f"{milliseconds:.0f} ms" if milliseconds >= 10 else f"{milliseconds:.2g} ms"


def clock(time: str | None) -> str:
    """An RFC 3339 time from the server, in UTC and to the second."""
    return f"{datetime.fromisoformat(time).astimezone(UTC):%Y-%m-%d %H:%M:%S}" if time else ""


def plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def pairs(values: Row) -> str:
    return " ".join(f"{name}={plain(value)}" for name, value in values.items())
