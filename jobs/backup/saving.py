"""Copy a running store into a folder, a block of rows or a file at a time."""

import secrets
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa

from hushtrace.jobs.backup.manifest import MANIFEST, BackupError, File, Manifest, TableCopy, folders, tables
from hushtrace.privacy.keys import Keyring
from hushtrace.sinks.control import Control
from hushtrace.sinks.objects import Folder
from hushtrace.sinks.store import Store
from hushtrace.sinks.tombstones import Journal

FILE_BYTES = 32 << 20
# Derived rows are copied before the events that they come from, so that a restore can bring them level.
_LAST = {"ledger_rows": 1, "event_rows": 2}


def back_up(store: Store, destination: Folder, actor: str) -> Manifest:
    """Events may arrive meanwhile, but no job may move or remove data."""
    if destination.names():
        raise BackupError("The destination holds files already; give each backup a new folder")
    manifest = Manifest(
        id=secrets.token_hex(8),
        started_at=datetime.now(UTC),
        schema_number=store.query("SELECT max(number) AS n FROM schema_migrations")[0]["n"],
        key_id=Keyring.load(store.settings).key_id,
    )
    control = Control(store)
    control.audit(actor, "backup.start", None, backup=manifest.id)
    # An empty journal tells a restore that nothing was erased; a missing one tells it nothing.
    Journal(store.settings).append([])
    # Files go before their indexes, since erasure could not find a file that its index lacks.
    for name, folder in folders(store).items():
        manifest.folders[name] = [
            File.write(destination, f"files/{name}/{file}", data)
            for file in folder.names()
            if not file.endswith(".part") and (data := folder.read(file)) is not None
        ]
    for table in sorted(tables(store), key=lambda name: _LAST.get(name, 0)):
        if table != "schema_migrations":
            _copy_table(store, table, destination, manifest)
    destination.write(MANIFEST, manifest.model_dump_json(indent=1).encode())
    control.audit(actor, "backup", None, backup=manifest.id)
    return manifest


def _copy_table(store: Store, table: str, destination: Folder, manifest: Manifest) -> None:
    """One query reads the table as it was at one moment, and so gives totals that match the copy."""
    described = store.query(
        """SELECT name, type FROM system.columns
        WHERE database = currentDatabase() AND table = {table:String} AND default_kind != 'ALIAS'
        ORDER BY position""",
        {"table": table},
    )
    copy = manifest.tables[table] = TableCopy(columns={row["name"]: row["type"] for row in described})
    money = ", deleted, amount" if table == "ledger_rows" else ""
    sql = f"SELECT formatRow('RowBinary', `{'`, `'.join(copy.columns)}`){money} FROM {table} FINAL"
    waiting = bytearray()

    def flush() -> None:
        packed = pa.BufferOutputStream()
        with pa.CompressedOutputStream(packed, "zstd") as stream:
            stream.write(waiting)
        name = f"tables/{table}/{len(copy.files):06}.zst"
        copy.files.append(File.write(destination, name, packed.getvalue().to_pybytes()))
        waiting.clear()

    for rows, *charges in store.blocks(sql):
        copy.rows += len(rows)
        waiting += b"".join(rows)
        amounts = [amount or Decimal(0) for deleted, amount in zip(*charges, strict=True) if not deleted]
        manifest.ledger_rows += len(amounts)
        manifest.ledger_usd += sum(amounts)
        if len(waiting) >= FILE_BYTES:
            flush()
    if waiting:
        flush()
