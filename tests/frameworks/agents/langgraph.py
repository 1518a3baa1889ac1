from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_openai import ChatOpenAI

from tests.frameworks.agents.common import play, tools
from tests.frameworks.script import MODEL, PLANTED


def build(client_retries, **options):
    model = ChatOpenAI(model=MODEL, max_retries=client_retries)
    return create_agent(
        model, tools(model.ainvoke), name="support", system_prompt=PLANTED["system"], **options
    )


play(build(2), build(0, middleware=[ModelRetryMiddleware(initial_delay=0.01)]))
