"""Walk the stores for some erasures: count, remove, check afresh, and say what that comes to."""

from collections.abc import Collection, Mapping, Sequence

from hushtrace.jobs.announcing import Announcer, Truncation
from hushtrace.jobs.erasure import expansion
from hushtrace.jobs.erasure.receipts import HoldNote, Receipt, Receipts
from hushtrace.jobs.holds import Hold, Holds
from hushtrace.jobs.keys import missing_keys
from hushtrace.jobs.stores import stores
from hushtrace.privacy.keys import Keyring
from hushtrace.sinks.removal import DataStore, Targets, old_parts
from hushtrace.sinks.store import Store
from hushtrace.sinks.tombstones import Tombstone


def purge(
    store: Store, announcer: Announcer, receipts: Collection[Receipt], jobs: Mapping[str, list[Tombstone]]
) -> None:
    """Fills in the receipts. Nothing may be able to write the jobs' runs any more."""
    places = stores(store)
    targets = {job: expansion.targets(tombstones) for job, tombstones in jobs.items()}
    for receipt in receipts:
        receipt.state, receipt.reason = "pending", "The data is hidden, and is being removed"
        survey(store, announcer.keyring, receipt, targets[receipt.id], places)
    # What was found is on record before it goes.
    Receipts(store).save(receipts)
    everything = expansion.targets([tombstone for tombstones in jobs.values() for tombstone in tombstones])
    for place in places:
        if any(receipt.line(place.name).remaining for receipt in receipts):
            # A hold that is placed meanwhile keeps what has not gone yet.
            place.remove(Holds(store).spare(everything))
    truncation = announcer.truncate()
    staying = old_parts(store, [table for place in places for table in place.tables])
    for receipt in receipts:
        survey(store, announcer.keyring, receipt, targets[receipt.id], places)
        _conclude(receipt, places, staying, truncation)


def survey(
    store: Store, keyring: Keyring, receipt: Receipt, targets: Targets, places: Sequence[DataStore]
) -> None:
    """Count what each store holds now, and note what stands in the way of removing it."""
    holds = Holds(store)
    active = [hold for hold in holds.active() if hold.tenant_hash == receipt.tenant_hash]
    removable = holds.spare(targets, active)
    for place in places:
        line, there = receipt.line(place.name), place.count(targets)
        # Merges shrink a table too, so only growth is news.
        line.found += max(0, there - line.remaining)
        line.remaining, line.removed = there, line.found - there
        line.held = there - place.count(removable) if active and there else 0
    sql = f"SELECT uniqExact(run_id) AS n FROM run_rows WHERE (tenant_hash, run_id) IN ({targets.runs})"
    receipt.runs = max(receipt.runs, store.query(sql)[0]["n"])
    held = [place for place in places if receipt.line(place.name).held]
    receipt.holds = [
        HoldNote(id=hold.id, scope=hold.scope, reason=hold.reason)
        for hold in active
        if _keeps_some(holds, hold, targets, held)
    ]
    if receipt.by_raw_id:
        # The raw id is not kept, so a key that the server gets later is no help to this job.
        missing = missing_keys(store, keyring, receipt.tenant_hash)
        receipt.missing_keys = sorted({*receipt.missing_keys, *missing.get(receipt.tenant_hash, ())})


def _keeps_some(holds: Holds, hold: Hold, targets: Targets, places: Sequence[DataStore]) -> bool:
    spared = holds.spare(targets, [hold])
    return any(place.count(spared) < place.count(targets) for place in reversed(places))


def _conclude(
    receipt: Receipt, places: Sequence[DataStore], staying: Mapping[str, int], truncation: Truncation | None
) -> None:
    for place in places:
        receipt.line(place.name).old_parts = sum(staying.get(table, 0) for table in place.tables)
    if truncation:
        line = receipt.line("kafka")
        line.found += max(0, truncation.found - line.remaining)
        line.remaining, line.removed = truncation.remaining, line.found - truncation.remaining
        line.bytes_expire_by = truncation.bytes_expire_by
    for line in receipt.stores:
        lingers = line.remaining > line.held or line.old_parts
        line.state = "hidden" if lingers else "held" if line.held else "removed"
    if left := [line.store for line in receipt.stores if line.state == "hidden"]:
        receipt.state = "pending"
        receipt.reason = f"Rows or old parts are still in {', '.join(left)}; the job will try again"
    elif any(line.held for line in receipt.stores):
        receipt.state, receipt.reason = (
            "held",
            "A legal hold keeps some of the data, hidden, until it is released",
        )
    elif receipt.missing_keys:
        receipt.state = "incomplete"
        receipt.reason = (
            "This tenant has pseudonyms under keys that the server lacks, and some may be this subject's. "
            "Give the server those keys and erase again, or erase by pseudonym"
        )
    else:
        receipt.state, receipt.reason = "complete", ""
