"""Figures as people read them, in a terminal or on a page. What is unknown never reads as zero."""

from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal


def money(amount: Decimal | str | None, complete: bool = True) -> str:
    """Every digit of an amount of dollars, and at least the cents."""
    if amount is None:
        return "unknown"
    whole, _, fraction = f"{Decimal(amount):,f}".partition(".")
    return _bound(f"${whole}.{fraction.rstrip('0'):0<2}", bool(Decimal(amount)), complete)


def dollars(amount: Decimal | int | str | None, complete: bool = True) -> str:
    """A sum or a mean: to the cent or, below a dollar, to four figures. A lower bound is never rounded up."""
    if amount is None:
        return "unknown"
    digits = Decimal(amount).adjusted() + 3 if abs(Decimal(amount)) >= 1 else 4
    return money(Context(digits, ROUND_HALF_UP if complete else ROUND_DOWN).create_decimal(amount), complete)


def count(number: int | None, complete: bool = True) -> str:
    return "unknown" if number is None else _bound(f"{number:,}", bool(number), complete)


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "unknown"
    for unit, size in (("h", 3_600_000), ("min", 60_000), ("s", 1000)):
        if milliseconds >= size:
            return f"{milliseconds / size:.1f} {unit}"
    return f"{milliseconds:.0f} ms" if milliseconds >= 10 else f"{milliseconds:.2g} ms"


def _bound(text: str, any_known: bool, complete: bool) -> str:
    return text if complete else f"≥ {text}" if any_known else "unknown"
