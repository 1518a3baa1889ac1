"""The scrubber's recall on labelled texts, its share of admission, and its growth on hostile input."""

import json
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import process_time

import orjson

from benchmarks.traffic import traffic
from hushtrace.privacy.keys import Keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.privacy.scrubbing import Scrubber
from hushtrace.processors.intake import Intake
from hushtrace.processors.redaction import redact_columns
from hushtrace.schemas.settings import Settings

LABELLED = "pii/presidio_synth_v2.jsonl"
KINDS = ("CREDIT_CARD", "EMAIL_ADDRESS", "IBAN_CODE", "US_SSN", "IP_ADDRESS", "PHONE_NUMBER")
HOSTILE = (
    "a",
    "1",
    "1 ",
    "1.",
    "a@",
    "a@b.cn ",
    "%25",
    "\\",
    "eyJ",
    "password=",
    "://a:",
    "phone 1",
    "4111 ",
    "１",
)


def accuracy(data: Path) -> dict[str, tuple[int, int]]:
    """Per kind, spans removed and spans in all; under `changed`, span-free texts changed and in all.

    A span counts as removed only if neither its first nor its last five characters are left.
    """
    scrubber, hits, totals = Scrubber(), Counter[str](), Counter[str]()
    for row in map(json.loads, (data / LABELLED).read_bytes().splitlines()):
        text, scrubbed = row["text"], scrubber.scrub(row["text"])
        if not row["spans"]:
            totals["changed"] += 1
            hits["changed"] += scrubbed != text
        for span in row["spans"]:
            value = text[span["start"] : span["end"]]
            rest = text.replace(value, "")
            totals[span["type"]] += 1
            hits[span["type"]] += all(
                scrubbed.count(end) <= rest.count(end) for end in (value[:5], value[-5:])
            )
    return {kind: (hits[kind], totals[kind]) for kind in (*KINDS, "changed")}


def _seconds(work: Callable[[], object], rounds: int = 3) -> float:
    times = []
    for _ in range(rounds):
        start = process_time()
        work()
        times.append(process_time() - start)
    return min(times)


def main() -> None:
    print(f"first construction: {_seconds(Scrubber, 1) * 1e3:.1f} ms")
    data = Path(__file__).resolve().parents[2] / "shared" / "data"
    if (data / LABELLED).exists():
        for kind, (hits, total) in accuracy(data).items():
            print(f"{kind:14} {hits:4} of {total:4} {hits / total:7.1%}")
    else:
        print(f"recall needs ../shared/data/{LABELLED}")

    count, keyring, redactor = 10_000, Keyring("k" * 32), Redactor(Settings())
    admit = partial(
        Intake(keyring, redactor).lines, b"\n".join(map(orjson.dumps, traffic(count))), "benchmark"
    )
    redact = partial(redact_columns, admit().table, redactor, keyring)
    whole, part = _seconds(admit) / count * 1e6, _seconds(redact) / count * 1e6
    print(f"admission {whole:.2f} µs an event, of which redaction {part:.2f} ({part / whole:.0%})")

    scrub = Scrubber().scrub
    for unit in HOSTILE:
        short, long = (_seconds(partial(scrub, unit * (size // len(unit))), 2) for size in (2500, 20_000))
        print(f"{unit!r:12} 20,000 characters take {long * 1e3:6.1f} ms, {long / short:4.1f} times 2,500's")
