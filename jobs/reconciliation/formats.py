"""What the providers' reports mean: their JSON pages, their CSV exports, FOCUS and a plain sheet."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from pydantic import ValidationError

from hushtrace.jobs.reconciliation import names
from hushtrace.jobs.reconciliation.bills import BadFile, Kind, Line, Report
from hushtrace.jobs.reconciliation.sheets import Options, Row, Sheet, count, currency

DAY = timedelta(days=1)
_DAYS = ("usagedateutc", "date", "day", "usagedate", "dateutc", "dayutc")
_MODELS = ("model", "modelname", "modelversion")
_CODES = "usd|eur|gbp|cny|jpy|inr|chf|cad|aud|nzd|sek|nok|dkk|pln|czk|brl|mxn|krw|sgd|hkd|ils|zar|aed"
_AMOUNT = re.compile(rf"(?:total|billed|net)?(?:amount|cost|billed|spend|total)(?:due|in)?({_CODES}|[$€£₹])?")
_MODEL_SERVICES = re.compile(r"(?i)bedrock|openai|anthropic|claude|gemini|vertex ai|foundry models")
_CATEGORIES: dict[str, Kind] = {
    "tax": "tax",
    "credit": "credit",
    "adjustment": "adjustment",
    "purchase": "purchase",
}


@dataclass
class Bucket:
    """A period of one provider. An empty page does not say which report it belongs to."""

    provider: str
    report: Report | None
    start: datetime
    end: datetime
    lines: list[Line] = field(default_factory=list)


def midnight(time: datetime) -> datetime:
    return time.replace(hour=0, minute=0, second=0, microsecond=0)


def read_page(page: dict[str, Any]) -> list[Bucket]:
    """One reply of OpenAI's or Anthropic's API."""
    buckets = []
    for number, given in enumerate(page["data"], 1):
        try:
            buckets.append(_bucket(given))
        except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError, OSError) as error:
            raise BadFile(f"bucket {number} is not part of a cost or usage report ({_why(error)})") from None
    report = next((bucket.report for bucket in buckets if bucket.report), None)
    for bucket in buckets:
        bucket.report = bucket.report or report
    return buckets


def _why(error: Exception) -> str:
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        why = "not a code such as USD" if fault["loc"] == ("currency",) else fault["msg"]
        return f"{fault['loc'][0]} {str(fault['input'])[:40]!r}: {why}"
    return f"no {error}" if isinstance(error, KeyError) else "an amount, count or time is malformed"


def _bucket(given: dict[str, Any]) -> Bucket:
    results = given["results"] if "result" not in given else given["result"]
    report: Report | None = ("cost" if any("amount" in r for r in results) else "usage") if results else None
    if "starting_at" in given:
        times = (datetime.fromisoformat(given[name]) for name in ("starting_at", "ending_at"))
        start, end = (time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC) for time in times)
        return Bucket("anthropic", report, start, end, list(map(_anthropic, results)))
    start, end = (datetime.fromtimestamp(int(given[name]), UTC) for name in ("start_time", "end_time"))
    return Bucket("openai", report, start, end, list(map(_openai, results)))


def _openai(result: dict[str, Any]) -> Line:
    if "amount" in result:
        kind, model = names.line_item(result.get("line_item") or "")
        amount = result["amount"] or {"value": 0}
        return _money(kind, model, Decimal(amount["value"] or 0), amount.get("currency") or "USD")
    if "output_tokens" not in result:
        raise BadFile("of OpenAI's usage reports, only the one for completions is read")
    return _openai_usage(result.get("model") or "", lambda name: result.get(name) or 0)


def _openai_usage(model: str, number: Callable[[str], int]) -> Line:
    return Line(
        model=names.charge(model)[1],
        input_tokens=number("input_tokens"),
        output_tokens=number("output_tokens"),
        cache_read_tokens=number("input_cached_tokens"),
        cache_write_tokens=number("input_cache_write_tokens"),
        requests=number("num_model_requests"),
    )


def _anthropic(result: dict[str, Any]) -> Line:
    model = result.get("model") or ""
    if "amount" in result:
        kind, model = _anthropic_charge(model, result.get("cost_type") or "")
        return _money(kind, model, Decimal(result["amount"]) / 100, result.get("currency") or "USD")
    written = sum(tokens or 0 for tokens in (result.get("cache_creation") or {}).values())
    read = result.get("cache_read_input_tokens") or 0
    return _anthropic_usage(model, result["uncached_input_tokens"], read, written, result["output_tokens"])


def _anthropic_charge(model: str, cost_type: str) -> tuple[Kind, str]:
    return names.charge(model) if model or cost_type.lower() in ("", "token", "tokens") else ("fee", "")


def _anthropic_usage(model: str, uncached: int, read: int, written: int, output: int) -> Line:
    return Line(
        model=names.charge(model)[1],
        input_tokens=uncached + read + written,
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
    )


def _money(kind: Kind, model: str, amount: Decimal, code: str, rounding: Decimal = Decimal(0)) -> Line:
    kind = "credit" if amount < 0 and kind in ("model", "fee") and not model else kind
    return Line(kind=kind, model=model, amount=round(amount, 15), currency=currency(code), rounding=rounding)


def read_sheet(text: str, options: Options) -> list[Bucket]:
    """A bucket for each row."""
    sheet = Sheet(text, lambda columns: _reader(columns) is not None, options)
    reader = _reader(sheet.columns)
    assert reader
    buckets: list[Bucket] = []
    try:
        for bucket in reader(sheet, options):
            buckets.append(bucket)  # Their number says which row failed.
    except ValidationError as error:
        raise BadFile(f"line {sheet.rows[len(buckets)].line}: {_why(error)}") from None
    return buckets


def _reader(columns: Sequence[str]) -> Callable[[Sheet, Options], Iterator[Bucket]] | None:
    given = set(columns)
    if {"billedcost", "chargeperiodstart"} <= given:
        return _focus
    if given & {"starttime", "starttimeiso"} and (
        "amountvalue" in given or {"inputtokens", "outputtokens"} <= given
    ):
        return _openai_sheet
    if {"usagedateutc", "usageinputtokensnocache", "usageoutputtokens"} <= given:
        return _anthropic_usage_sheet
    is_plain = given & {*_DAYS} and given & {*_MODELS, "costusd"} and any(map(_AMOUNT.fullmatch, given))
    return _plain if is_plain else None


def _day(provider: str, report: Report, time: datetime, line: Line) -> Bucket:
    return Bucket(provider, report, midnight(time), midnight(time) + DAY, [line])


def _openai_sheet(sheet: Sheet, _: Options) -> Iterator[Bucket]:
    # A spreadsheet may have rounded the Unix seconds to 1.75E+09.
    exact = "starttime" in sheet.columns and not any("E+" in row("starttime") for row in sheet.rows)
    start, end = ("starttime", "endtime") if exact else ("starttimeiso", "endtimeiso")
    sheet.keep_data(start)
    starts = sheet.times(start)
    ends = sheet.times(end) if end in sheet.columns else [time + DAY for time in starts]
    for row, *period, amount in zip(sheet.rows, starts, ends, sheet.amounts("amountvalue"), strict=True):
        if "amountvalue" not in sheet.columns:
            line = _openai_usage(row("model"), partial(_api_count, row))
            yield Bucket("openai", "usage", period[0], period[1], [line] if row("inputtokens") else [])
        elif amount:
            line = _money(
                *names.line_item(row("lineitem")), amount[0], row("amountcurrency") or amount[1] or "USD"
            )
            yield Bucket("openai", "cost", period[0], period[1], [line])
        elif row("lineitem"):
            raise BadFile(f"line {row.line} has a line item but no amount")
        else:
            yield Bucket("openai", "cost", period[0], period[1])


def _api_count(row: Row, name: str) -> int:
    return count(row, name.replace("_", ""))


def _anthropic_usage_sheet(sheet: Sheet, _: Options) -> Iterator[Bucket]:
    sheet.keep_data("usagedateutc")
    for row, time in zip(sheet.rows, sheet.times("usagedateutc"), strict=True):
        uncached, read, short, long = (
            count(row, f"usageinputtokens{name}")
            for name in ("nocache", "cacheread", "cachewrite5m", "cachewrite1h")
        )
        line = _anthropic_usage(row(*_MODELS), uncached, read, short + long, count(row, "usageoutputtokens"))
        yield _day("anthropic", "usage", time, line)


def _charges(sheet: Sheet, day: str, column: str) -> Iterator[tuple[Row, datetime, Decimal, str, Decimal]]:
    """Each row with its time, amount, currency sign, and half of the column's last decimal place."""
    sheet.keep_data(day, next((name for name in _MODELS if name in sheet.columns), ""))
    amounts = sheet.amounts(column)
    place = min([-2, *(int(amount[0].as_tuple().exponent) for amount in amounts if amount and amount[0])])
    rounding = round(Decimal(5).scaleb(place - 1), 15)
    for row, time, amount in zip(sheet.rows, sheet.times(day), amounts, strict=True):
        if amount is None:
            raise BadFile(f"line {row.line} has no amount; write 0 if nothing was billed")
        yield row, time, *amount, rounding


def _focus(sheet: Sheet, options: Options) -> Iterator[Bucket]:
    for row, time, amount, sign, rounding in _charges(sheet, "chargeperiodstart", "billedcost"):
        kind, model = names.charge(row("xmodel", "xmodelname", "xmodelid", "model"))
        is_ai = model or _MODEL_SERVICES.search(row("servicename")) or "token" in row("pricingunit").lower()
        kind = _CATEGORIES.get(row("chargecategory").lower(), kind if is_ai else "cloud")
        provider = options.provider or row("providername", "serviceprovidername", "invoiceissuername")
        code = row("billingcurrency") or sign or options.currency or "USD"
        line = _money(kind, model if kind == "model" else "", amount, code, rounding)
        yield _day(names.canonical_provider(provider), "cost", time, line)


def _plain(sheet: Sheet, options: Options) -> Iterator[Bucket]:
    """Anthropic's cost export is such a sheet, in dollars."""
    day = next(name for name in _DAYS if name in sheet.columns)
    column, *others = [match for name in sheet.columns if (match := _AMOUNT.fullmatch(name))]
    if others:
        raise BadFile(f"both {column[0]!r} and {others[0][0]!r} could be the amount; rename one of them")
    seller = options.provider or ("anthropic" if day == "usagedateutc" else "")
    for row, time, amount, sign, rounding in _charges(sheet, day, column[0]):
        kind, model = _anthropic_charge(row(*_MODELS), row("costtype"))
        provider = names.canonical_provider(row("provider", "vendor") or seller) or names.maker(model)
        stated = row("currency") or column[1] or options.currency
        # Many dollars share the sign.
        code = sign if sign and sign != "USD" and not row("currency") else stated or "USD"
        yield _day(provider, "cost", time, _money(kind, model, amount, code, rounding))
