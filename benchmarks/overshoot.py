"""How far agents that spend steadily go past an enforced quota, alone and four at once."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hushtrace.producers import BudgetExceeded, Producer
from tests.services.server import Server

TOKENS, PAUSE = 1000, 0.05
LONGEST_SECONDS = 20


def spend(server, tenant):
    """The tokens that one producer's agent used before it was stopped."""
    calls, deadline = 0, time.monotonic() + LONGEST_SECONDS
    with Producer(server.settings) as producer:
        assert producer.refresh_rules(30)
        try:
            with producer.run("spender", tenant=tenant) as run:
                while time.monotonic() < deadline:
                    with run.model("gpt-4o-mini", provider="openai") as call:
                        time.sleep(PAUSE)
                        call.usage(input_tokens=TOKENS, output_tokens=0)
                    calls += 1
        except BudgetExceeded:
            return calls * TOKENS
    raise RuntimeError("The quota did not stop the agent")


def main():
    fleets, seconds = (1, 4), 7
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder)) as server,
        ThreadPoolExecutor(5) as pool,
    ):
        limits = {size: round(size * seconds / PAUSE) * TOKENS for size in fleets}
        for size, limit in limits.items():
            quota = {"period": "month", "measure": "tokens", "limit": limit, "mode": "enforce"}
            server.http.post("/api/v1/quotas", json=quota | {"tenant": f"fleet-{size}"}).raise_for_status()
        agents = {size: [pool.submit(spend, server, f"fleet-{size}") for _ in range(size)] for size in fleets}
        for size, limit in limits.items():
            over = sum(agent.result() for agent in agents[size]) - limit
            print(
                f"{size} producer(s), quota {limit:,} tokens: {over:,} over, "
                f"which is {over / TOKENS * PAUSE / size:.1f} s of their joint spending"
            )
