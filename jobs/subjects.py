"""From a person, as a request names them, to what is stored of them."""

import re
from collections.abc import Collection, Iterable

from hushtrace.privacy.keys import SUBJECT_FORMAT, Keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.sinks.store import Store

_PSEUDONYM = re.compile(f"{SUBJECT_FORMAT}|(?:h|sha256|hmac):[A-Za-z0-9_+/=-]{{8,}}")
_IN_TENANT = "tenant_hash = {tenant:String}"


def is_pseudonym(id: str) -> bool:
    return bool(_PSEUDONYM.fullmatch(id))


def stored_forms(keyring: Keyring, redactor: Redactor, tenant_hash: str, field: str, value: str) -> set[str]:
    """How redaction may have kept a value that a producer sent in this field."""
    return {redactor.clean(field, value, key) for key in keyring.keys(tenant_hash)} - {None}


def pseudonyms_by_id(
    store: Store, keyring: Keyring, redactor: Redactor, tenant_hash: str, ids: Collection[str]
) -> dict[str, set[str]]:
    """For each id, raw or a pseudonym already, every `subject_hash` under which it may be stored.

    A foreign producer may send any text as a pseudonym. Such a text is among the answers only if the store
    has it already, so that asking never adds a raw id to what is kept.
    """
    found = store.query(
        f"""SELECT DISTINCT subject_hash FROM run_rows
        WHERE {_IN_TENANT} AND subject_hash IN {{ids:Array(String)}}
        UNION DISTINCT SELECT target FROM tombstone_rows
        WHERE {_IN_TENANT} AND target IN {{ids:Array(String)}}""",
        {"tenant": tenant_hash, "ids": list(ids)},
    )
    as_given = {row["subject_hash"] for row in found}
    answers = {}
    for id in ids:
        forms = stored_forms(keyring, redactor, tenant_hash, "subject_hash", id)
        if is_pseudonym(id):
            forms.update(keyring.aliases(tenant_hash, id)[1:])
        elif id not in as_given:
            forms.discard(id)
        # An application's own id for a user may look like another producer's pseudonym.
        if not re.fullmatch(SUBJECT_FORMAT, id):
            forms.update(keyring.subjects(tenant_hash, id))
        answers[id] = forms
    return answers


def pseudonyms(
    store: Store, keyring: Keyring, redactor: Redactor, tenant_hash: str, ids: Collection[str]
) -> list[str]:
    return sorted(set().union(*pseudonyms_by_id(store, keyring, redactor, tenant_hash, ids).values()))


def runs_of(
    store: Store,
    tenant_hash: str,
    pseudonyms: Collection[str] = (),
    run_ids: Iterable[str] = (),
) -> set[str]:
    """These runs, those that name these subjects, and all their sub-agents' runs, hidden ones too."""
    return with_sub_agents(
        store, tenant_hash, {*run_ids, *(run for run, _, _ in naming(store, tenant_hash, pseudonyms))}
    )


def naming(store: Store, tenant_hash: str, pseudonyms: Collection[str]) -> list[tuple[str, str, int]]:
    """Each run that names one of these subjects, with the subject and when the run began, in microseconds."""
    if not pseudonyms:
        return []
    # A summary has one subject, and the run's events may name others.
    theirs = f"{_IN_TENANT} AND subject_hash IN {{subjects:Array(String)}}"
    rows = store.query(
        f"""SELECT run_id, subject_hash, toUnixTimestamp64Micro(min(began)) AS began FROM (
            SELECT run_id, subject_hash, least(started_at, received_at) AS began FROM run_rows WHERE {theirs}
            UNION ALL
            SELECT run_id, subject_hash, least(time, received_at) FROM event_rows WHERE {theirs}
        ) GROUP BY run_id, subject_hash""",
        {"tenant": tenant_hash, "subjects": list(pseudonyms)},
    )
    return [(row["run_id"], row["subject_hash"], row["began"]) for row in rows]


def with_sub_agents(store: Store, tenant_hash: str, run_ids: Iterable[str]) -> set[str]:
    family = parents = set(run_ids)
    sql = (
        f"SELECT DISTINCT run_id FROM run_rows WHERE {_IN_TENANT} AND parent_run_id IN {{runs:Array(String)}}"
    )
    while parents:
        below = store.query(sql, {"tenant": tenant_hash, "runs": list(parents)})
        parents = {row["run_id"] for row in below} - family
        family = family | parents
    return family
