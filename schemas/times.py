"""Times as whole microseconds, in which they are stored and compared."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def micros(time: datetime | None) -> int:
    """Since the Unix epoch, exactly. A time with no zone is UTC, and no time is 0."""
    return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // _MICROSECOND if time else 0
