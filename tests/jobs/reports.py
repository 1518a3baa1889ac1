"""Providers' replies, in their documented shapes."""

from datetime import UTC, datetime, timedelta

JUNE = datetime(2025, 6, 1, tzinfo=UTC)
DAY = timedelta(days=1)


def openai_page(days, has_more=False, width=DAY):
    """`days` maps a bucket's number, counted from the first of June, to its results."""
    seconds = {n: int((JUNE + n * width).timestamp()) for n in days}
    data = [
        {"start_time": seconds[n], "end_time": seconds[n] + int(width.total_seconds()), "results": results}
        for n, results in days.items()
    ]
    return {"object": "page", "data": data, "has_more": has_more}


def anthropic_page(days):
    data = [
        {
            "starting_at": (JUNE + n * DAY).isoformat(),
            "ending_at": (JUNE + (n + 1) * DAY).isoformat(),
            "results": r,
        }
        for n, r in days.items()
    ]
    return {"data": data, "has_more": False}


def cost(line_item, dollars):
    return {"amount": {"value": str(dollars), "currency": "usd"}, "line_item": line_item}
