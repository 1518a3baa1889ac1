"""A search for ids in the decoded contents of every place where Hushtrace keeps anything."""

import asyncio
import gzip
import zipfile
from pathlib import Path

import pyarrow.parquet as pq
from aiokafka import AIOKafkaConsumer, TopicPartition

from hushtrace.schemas import records
from hushtrace.sinks import topics

TOMBSTONES = {"tombstone_rows", "pending_tombstones", "tombstones.jsonl"}


def tables(query):
    """Every row on disk, replaced ones too, and what ClickHouse remembers of its mutations."""
    ours = "database = currentDatabase()"
    for row in query(f"SELECT name FROM system.tables WHERE {ours} AND engine != 'View'"):
        rows = query(f"SELECT toString(tuple(*)) AS text FROM {row['name']}")
        yield row["name"], "\n".join(found["text"] for found in rows)
    yield "system.mutations", repr(query(f"SELECT command FROM system.mutations WHERE {ours}"))


def table_folders(query):
    """By table. Empty where ClickHouse runs in a container."""
    sql = """SELECT name, data_paths[1] AS path FROM system.tables
        WHERE database = currentDatabase() AND notEmpty(path)"""
    return {row["name"]: Path(row["path"]) for row in query(sql) if Path(row["path"]).is_dir()}


def mutation_files(query):
    for table, folder in table_folders(query).items():
        for path in folder.glob("*mutation*.txt"):
            yield f"mutations of {table}", path.read_text()


def files(data):
    """All of the data folder but the store."""
    for path in data.rglob("*"):
        place = path.relative_to(data).parts[0]
        if path.is_file() and place != "clickhouse":
            yield place, f"{path}\n{_decoded(path)}"


def _decoded(path):
    if path.suffix == ".parquet":
        return repr(pq.read_table(path).to_pylist())
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return repr([archive.read(name) for name in archive.namelist()])
    data = path.read_bytes()
    return repr(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data)


async def _readable(settings):
    ends = {TopicPartition(settings.topic, p.partition): p.end for p in await topics.positions(settings)}
    found = []
    async with AIOKafkaConsumer(**settings.kafka_options()) as consumer:
        consumer.assign(list(ends))
        await consumer.seek_to_beginning()
        for partition, end in ends.items():
            while await consumer.position(partition) < end:
                record = await consumer.getone(partition)
                found.append((record.key, records.unpack(record.value)))
    return repr(found)


def holding(ids, query, settings):
    """The places that hold any of these ids, apart from those of the tombstones."""
    texts = [*tables(query), *mutation_files(query), *files(settings.data)]
    if settings.kafka:
        texts.append(("Kafka", asyncio.run(_readable(settings))))
    return {place for place, text in texts if any(id in text for id in ids)} - TOMBSTONES


def parts_holding(ids, query):
    """The directories of the parts that hold any of these ids."""
    found = set()
    for table, folder in table_folders(query).items():
        if table not in TOMBSTONES:
            sql = f"SELECT DISTINCT _part FROM {table} WHERE multiSearchAny(toString(tuple(*)), {list(ids)})"
            found |= {folder / row["_part"] for row in query(sql)}
    return found
