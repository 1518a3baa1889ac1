"""What a backup holds. The manifest is written last, so a backup that was cut short has none."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from hushtrace.jobs.stores import stores
from hushtrace.sinks.archive import ArchiveDamaged
from hushtrace.sinks.objects import Folder
from hushtrace.sinks.removal import Table
from hushtrace.sinks.store import Store

MANIFEST = "manifest.json"
_Identifier = Annotated[str, Field(pattern=r"^[a-z_][a-z0-9_]*$")]
_SEGMENT = r"[\w=:+-][\w=:+.-]*"


class BackupError(Exception):
    """A backup or a restore was refused. The message names the cause and the way on."""


class File(BaseModel):
    name: str = Field(pattern=rf"^{_SEGMENT}(/{_SEGMENT})*$")
    size: int
    sha256: str

    @classmethod
    def write(cls, folder: Folder, name: str, data: bytes) -> Self:
        folder.write(name, data)
        return cls(name=name, size=len(data), sha256=hashlib.sha256(data).hexdigest())

    def read(self, folder: Folder) -> bytes:
        data = folder.read(self.name)
        if data is None or hashlib.sha256(data).hexdigest() != self.sha256:
            fault = "is missing" if data is None else "does not match its checksum"
            raise BackupError(f"The backup is damaged: {self.name} {fault}")
        return data


class TableCopy(BaseModel):
    columns: dict[_Identifier, str]
    """Names and ClickHouse types, in the order of the files, which hold RowBinary under Zstandard."""
    rows: int = 0
    files: list[File] = []


class Manifest(BaseModel):
    format: Literal[1] = 1
    id: str
    started_at: AwareDatetime
    schema_number: int
    key_id: str
    tables: dict[_Identifier, TableCopy] = {}
    folders: dict[str, list[File]] = {}
    ledger_rows: int = 0
    ledger_usd: Decimal = Decimal(0)

    @classmethod
    def read(cls, folder: Folder) -> Self:
        if (text := folder.read(MANIFEST)) is None:
            raise BackupError(f"There is no {MANIFEST} there: it is no backup, or one that was cut short")
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            raise BackupError(f"{MANIFEST} is damaged, or was written by a newer Hushtrace") from None

    def files(self) -> Iterator[File]:
        for files in (*(table.files for table in self.tables.values()), *self.folders.values()):
            yield from files


class Summary(BaseModel):
    id: str
    started_at: AwareDatetime
    key_id: str
    rows: dict[str, int]
    files: dict[str, int]
    size: int
    ledger_usd: str

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        return cls(
            **manifest.model_dump(include={"id", "started_at", "key_id"}),
            rows={name: table.rows for name, table in manifest.tables.items()},
            files={name: len(files) for name, files in manifest.folders.items()},
            size=sum(file.size for file in manifest.files()),
            ledger_usd=f"{manifest.ledger_usd.normalize():f}",
        )


def tables(store: Store) -> list[str]:
    sql = "SELECT name FROM system.tables WHERE database = currentDatabase() AND engine LIKE '%MergeTree'"
    return sorted(row["name"] for row in store.query(sql))


def folders(store: Store) -> dict[str, Folder]:
    """A store that is not a table keeps files, in its `folder`. The archive may have been given none."""
    found = {}
    for place in stores(store):
        if not isinstance(place, Table):
            with suppress(ArchiveDamaged):
                found[place.name] = place.folder  # type: ignore[attr-defined]
    return found
