from openai import AsyncOpenAI
from pydantic_ai import Agent, ModelRequest
from pydantic_ai.capabilities import RetryOnModelErrors
from pydantic_ai.direct import model_request
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.frameworks.agents.common import play, tools
from tests.frameworks.script import MODEL, PLANTED


def build(client_retries, **options):
    provider = OpenAIProvider(openai_client=AsyncOpenAI(max_retries=client_retries))
    model = OpenAIResponsesModel(MODEL, provider=provider)
    functions = tools(lambda text: model_request(model, [ModelRequest.user_text_prompt(text)]))
    return Agent(model, name="support", instructions=PLANTED["system"], tools=functions, **options)


play(build(2), build(0, capabilities=[RetryOnModelErrors()]))
