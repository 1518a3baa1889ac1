"""Physical removal: what is to go, what every store must be able to do, and how a table does it."""

import secrets
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol

from clickhouse_connect.driver.binding import format_query_value

from hushtrace.schemas.times import micros
from hushtrace.sinks.store import Store, StoreUnavailable

NOBODY = "SELECT '', '' WHERE 0"
OLD_PARTS_SECONDS = 60
_POLL_SECONDS = 0.05


def literal(value: object) -> str:
    """A value as SQL, in which nothing can be taken for a parameter."""
    return str(format_query_value(value)).replace("{", r"\x7b")


def pairs(values: Iterable[tuple[str, str]]) -> str:
    """A query that gives these tenants and ids."""
    listed = list(values)
    return f"SELECT p.1, p.2 FROM (SELECT arrayJoin({literal(listed)}) AS p)" if listed else NOBODY


@dataclass(frozen=True)
class Targets:
    """The rows to remove. Each query gives two columns: a tenant, and a run's id or a pseudonym."""

    runs: str = NOBODY
    subjects: str = NOBODY
    """Matches only rows that name a subject and no run, up to `subjects_until`."""
    subjects_until: datetime = datetime(2200, 1, 1, tzinfo=UTC)
    before: Mapping[str, datetime] = field(default_factory=dict)
    """By tenant: every row older than this. It keeps a mutation short when `runs` are many."""
    kept_runs: str = NOBODY
    kept_subjects: str = NOBODY
    kept_tenants: tuple[str, ...] = ()
    """What is kept wins over everything above."""


class DataStore(Protocol):
    """A place that holds subjects' data. Each method is safe to repeat, and raises `StoreUnavailable`."""

    @property
    def name(self) -> str: ...

    @property
    def tables(self) -> tuple[str, ...]:
        """The ClickHouse tables that it answers for."""

    def count(self, targets: Targets) -> int:
        """What is physically there now, hidden or not."""

    def remove(self, targets: Targets) -> None: ...


@dataclass(frozen=True)
class Table:
    """A table as a store. Apart from `name` and `update`, each text is an SQL expression on its rows."""

    store: Store
    name: str
    time: str = "time"
    run: str = "run_id"
    subject: str = "''"
    tenant: str = "tenant_hash"
    where: str = "1"
    """The rows that hold something to remove."""
    update: str = ""
    """Assignments that blank a row, in place of deleting it. They must make `where` false."""

    @property
    def tables(self) -> tuple[str, ...]:
        return (self.name,)

    def matching(self, targets: Targets) -> str:
        """A condition for a SELECT on this table."""
        run, subject = f"({self.tenant}, {self.run})", f"({self.tenant}, {self.subject})"
        chosen = [f"{run} IN ({targets.runs})"]
        if self.subject != "''":
            early = f"{self._micros} <= {micros(targets.subjects_until)}"
            chosen.append(f"({self.run} = '' AND {subject} IN ({targets.subjects}) AND {early})")
        if targets.before:
            chosen.append(self._old(targets))
        conditions = [f"({self.where})", f"({' OR '.join(chosen)})"]
        if targets.kept_runs != NOBODY:
            conditions.append(f"{run} NOT IN ({targets.kept_runs})")
        if targets.kept_subjects != NOBODY:
            conditions.append(f"{subject} NOT IN ({targets.kept_subjects})")
        if targets.kept_tenants:
            conditions.append(f"{self.tenant} NOT IN {literal(list(targets.kept_tenants))}")
        return " AND ".join(conditions)

    def count(self, targets: Targets) -> int:
        return int(
            self.store.query(f"SELECT count() AS n FROM {self.name} WHERE {self.matching(targets)}")[0]["n"]
        )

    def remove(self, targets: Targets) -> None:
        """Rewrite the parts that hold a match. The old ones stay on disk until `old_parts` finds none."""
        self._finish_mutations()
        if condition := self._self_contained(targets):
            action = f"UPDATE {self.update}" if self.update else "DELETE"
            self.store.command(f"ALTER TABLE {self.name} {action} WHERE ({self.where}) AND ({condition})")
            self._finish_mutations()

    @property
    def _micros(self) -> str:
        return f"toUnixTimestamp64Micro(toDateTime64({self.time}, 6, 'UTC'))"

    def _old(self, targets: Targets) -> str:
        cutoffs = {t: micros(time) for t, time in targets.before.items() if t not in targets.kept_tenants}
        if not cutoffs:
            return "0"
        tenants, times = literal(list(cutoffs)), literal(list(cutoffs.values()))
        return f"{self._micros} < transform(toString({self.tenant}), {tenants}, {times}, toInt64(0))"

    def _self_contained(self, targets: Targets) -> str | None:
        """The same rows as `matching`, by age and then by lists of exceptions; None if there are none.

        A mutation cannot read another table, and its text is kept, so it names runs by salted hashes.
        """
        old, match = self._old(targets), self.matching(targets)
        owner = f"sipHash64('{secrets.token_hex(8)}', toString({self.tenant}), {self.run}, {self.subject})"
        near = f"({self.where}) AND {old} OR {match}" if targets.before else match
        [found] = self.store.query(
            f"""SELECT countIf({match}) AS total, groupUniqArrayIf({owner}, {match} AND NOT ({old})) AS young,
                groupUniqArrayIf({owner}, NOT ({match})) AS spared
            FROM {self.name} WHERE {near}"""
        )
        if not found["total"]:
            return None
        chosen = [f"({old} AND {owner} NOT IN {found['spared']})" if found["spared"] else old]
        if found["young"]:
            early = f"({self.run} != '' OR {self._micros} <= {micros(targets.subjects_until)})"
            chosen.append(f"({owner} IN {found['young']} AND {early})")
        return " OR ".join(chosen)

    def _finish_mutations(self) -> None:
        sql = """SELECT latest_fail_error_code_name AS failure FROM system.mutations
            WHERE database = currentDatabase() AND table = {table:String} AND NOT is_done"""
        while unfinished := self.store.query(sql, {"table": self.name}):
            if failure := max(row["failure"] for row in unfinished):
                raise StoreUnavailable(f"ClickHouse cannot rewrite {self.name} ({failure})")
            time.sleep(_POLL_SECONDS)


def old_parts(store: Store, tables: Iterable[str], seconds: float = OLD_PARTS_SECONDS) -> dict[str, int]:
    """Wait until the parts that are replaced by now have left the disk. Counts those that stay, by table.

    A detached part counts too, since no mutation reaches it.
    """
    # Without `_state`, a part that is being deleted is not listed.
    sql = """SELECT table, name FROM system.parts
        WHERE database = currentDatabase() AND table IN {tables:Array(String)}
            AND _state IN ('Outdated', 'Deleting', 'DeleteOnDestroy')"""
    detached = """SELECT table, name FROM system.detached_parts
        WHERE database = currentDatabase() AND table IN {tables:Array(String)}"""
    names = {"tables": list(tables)}

    def listed(query: str) -> set[tuple[str, str]]:
        return {(row["table"], row["name"]) for row in store.query(query, names)}

    staying, deadline = listed(sql), time.monotonic() + seconds
    while staying and time.monotonic() < deadline:
        time.sleep(4 * _POLL_SECONDS)
        staying &= listed(sql)
    left = [table for table, _ in staying | listed(detached)]
    return {table: left.count(table) for table in set(left)}
