from agents import Agent, ModelRetrySettings, ModelSettings, OpenAIResponsesModel, Runner, function_tool
from agents.retry import retry_policies
from openai import AsyncOpenAI

from tests.frameworks.agents.common import play, tools
from tests.frameworks.script import MODEL, PLANTED


def build(client_retries, **options):
    model = OpenAIResponsesModel(MODEL, AsyncOpenAI(max_retries=client_retries))
    voter = Agent("voter", model=model)
    functions = list(map(function_tool, tools(lambda text: Runner.run(voter, text))))
    return Agent("support", model=model, instructions=PLANTED["system"], tools=functions, **options)


retry = ModelRetrySettings(2, {"initial_delay": 0.01}, retry_policies.http_status([429, 500]))
play(build(2), build(0, model_settings=ModelSettings(retry=retry)))
