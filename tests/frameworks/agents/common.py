"""The tools and the scenarios, which are the same in every framework."""

import asyncio

from recipe import ask

from tests.frameworks.script import BALLOT, PLANTED, SCRIPTS, question, user


def tools(ask_model):
    """`ask_model(text)` makes one model request through the framework."""
    all_three = asyncio.Barrier(3)

    async def lookup(topic: str) -> str:
        """Look a topic up."""
        return PLANTED["result"]

    async def fetch(topic: str) -> str:
        """Return once three calls are under way."""
        await asyncio.wait_for(all_three.wait(), 30)
        return PLANTED["result"]

    async def vote(topic: str) -> str:
        """Ask the model the same thing twice at once."""
        await asyncio.gather(ask_model(BALLOT), ask_model(BALLOT))
        return PLANTED["result"]

    return [lookup, fetch, vote]


def play(agent, retrying_agent):
    """`agent` leaves retries to the OpenAI client; `retrying_agent` to the framework."""

    async def scenarios():
        for scenario in SCRIPTS:
            chosen = retrying_agent if scenario == "framework_retry" else agent
            await ask(chosen, question(scenario), user(scenario))

    asyncio.run(scenarios())
