"""Two weeks of tasks for the demo's agent, from a fixed seed."""

from collections.abc import Iterator
from contextlib import suppress
from contextvars import Context
from datetime import UTC, datetime, timedelta
from math import cos, tau
from random import Random

from hushtrace.cli.example.agent import CHINESE_TENANT, RELEASES, Agent
from hushtrace.producers import Producer, Run

DAYS, TASKS = 14, 600
TENANTS = {"acme": 45, "globex": 25, CHINESE_TENANT: 20, "initech": 10}
_PROFILES = {"support": 60, "billing": 25, "research": 15}
_TWISTS = {
    "support": {"": 86, "loop": 4, "ungrounded": 5, "no usage": 1, "twice": 4},
    "billing": {"": 64, "retry": 15, "denied": 10, "outage": 4, "uncertain": 2, "ungrounded": 5},
    "research": {"": 82, "unpriced": 3, "cancelled": 5, "ungrounded": 10},
}
_FINALE = [
    ("research", "unpriced"),
    ("billing", "uncertain"),
    ("billing", "denied"),
    ("support", "twice"),
    ("support", "no usage"),
    ("support", "loop"),
    ("support", "bad id"),
    ("billing", "retry"),
]
"""The last tasks show one twist each, so that the newest runs are worth opening."""
_QUESTIONS = {
    "support": "Where is my order?",
    "billing": "I was charged twice.",
    "research": "Compare plans.",
}


def record(producer: Producer, with_content: Producer) -> None:
    """The last few tasks go to the producer that keeps content."""
    random, now = Random(7), datetime.now(UTC)
    plans = [(moment, "", "") for moment in _moments(random, now - timedelta(hours=1))]
    plans += [(now - timedelta(minutes=50 - 6 * n), *plan) for n, plan in enumerate(_FINALE)]
    for number, (moment, profile, twist) in enumerate(plans, 1001):
        release = RELEASES[sum(now - moment < timedelta(days=age) for age in (6, 2.5))]
        recorder = with_content if profile else producer
        if not profile:
            profile = _pick(random, _PROFILES)
            broken = (profile, release) == ("support", RELEASES[2]) and random.random() < 0.35
            twist = "bad id" if broken else _pick(random, _TWISTS[profile])
        agent = Agent(random, moment, _pick(random, TENANTS), release, twist)
        run = _run(recorder, agent, profile, number)
        with suppress(OSError, LookupError), agent.timed(run):
            getattr(agent, profile)(run)
        if random.random() < 0.2:
            run.feedback("helpful", twist in ("", "retry", "twice") and random.random() < 0.9)
    for number, tenant in enumerate(list(TENANTS)[:3], 1001 + len(plans)):
        agent = Agent(random, now - timedelta(seconds=random.randrange(6, 20)), tenant, RELEASES[2], "")
        Context().run(_leave_running, agent, _run(producer, agent, "support", number))


def _moments(random: Random, end: datetime) -> Iterator[datetime]:
    """Busiest in the afternoon, and quieter at weekends."""
    hours = [end - timedelta(hours=back) for back in range(24 * DAYS, 0, -1)]
    weights = [(1.2 + cos((h.hour - 14) / 24 * tau)) * (1 if h.weekday() < 5 else 0.7) for h in hours]
    yield from sorted(h + timedelta(hours=random.random()) for h in random.choices(hours, weights, k=TASKS))


def _pick(random: Random, weights: dict[str, int]) -> str:
    return random.choices(list(weights), list(weights.values()))[0]


def _run(producer: Producer, agent: Agent, profile: str, number: int) -> Run:
    return producer.run(
        profile,
        run_id=f"ticket-{number}",
        request_id=f"req_{agent.random.getrandbits(40):010x}",
        tenant=agent.tenant,
        subject=f"user-{agent.random.randrange(1, 30)}",
        release=agent.release,
        prompt_version="p11" if agent.release == RELEASES[0] else "p12",
        toolset_version="t5" if agent.release == RELEASES[2] else "t4",
        input=_QUESTIONS[profile],
        at=agent.now,
    )


def _leave_running(agent: Agent, run: Run) -> None:
    run.__enter__()
    agent.route(run, "order")
    agent.search(run)
    run.model(agent.writer, provider="openai", at=agent.now).__enter__()
