"""What the `summary` capture level adds to an event, and the SQL that takes it out again."""

from hushtrace.privacy.redaction import METADATA_ATTRIBUTE
from hushtrace.schemas.catalog import EXCERPTS
from hushtrace.sinks.removal import Table, literal
from hushtrace.sinks.store import Store


def without_excerpts(store: Store) -> dict[str, str]:
    """By column of `event_rows`, its value without free text."""
    named = literal(list(store.settings.keep_attributes))
    kept = f"has({named}, k) OR match(v, {literal(METADATA_ATTRIBUTE)})"
    return dict.fromkeys(EXCERPTS, "''") | {"attributes": f"mapFilter((k, v) -> {kept}, attributes)"}


def excerpts(store: Store) -> Table:
    blank = without_excerpts(store)
    return Table(
        store,
        "event_rows",
        time="least(time, received_at)",
        where=" OR ".join(f"length({column}) > length({value})" for column, value in blank.items()),
        update=", ".join(f"{column} = {value}" for column, value in blank.items()),
    )
