import json
from decimal import Decimal

import pytest
from genai_prices.data import providers
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from hushtrace.pricing.rates import Tokens, price
from hushtrace.privacy.keys import Keyring
from hushtrace.producers.otel.mapping import SpanMapper
from hushtrace.producers.otel.span import Span
from hushtrace.producers.otel.vocabularies import PROVIDERS, VOCABULARIES
from hushtrace.schemas.events import Event
from hushtrace.schemas.records import dumps
from hushtrace.schemas.settings import Settings

KEY = Keyring("k" * 32).tenant()
CONTRACT = TypeAdapter(Event)
MAPPER, SUMMARISER = SpanMapper(Settings()), SpanMapper(Settings(capture="summary", keep_attributes=["name"]))
CHILD = Span("a" * 32, "b" * 16, "c" * 16, False, "span", 10**18, 10**18 + 10**6, False, "", {}, (), "", {})
CHAT, TOOL = {"gen_ai.operation.name": "chat"}, {"gen_ai.operation.name": "execute_tool"}
LLM = {"openinference.span.kind": "LLM"}
COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")


def mapped(attributes, mapper=MAPPER, **fields):
    texts = {name: json.dumps(v) if isinstance(v, dict) else v for name, v in attributes.items()}
    events = mapper.events(CHILD._replace(attributes=texts, **fields), KEY)
    for event in events:
        CONTRACT.validate_json(dumps(event))
    return events


def one(attributes, mapper=MAPPER, **fields):
    [event] = mapped(attributes, mapper, **fields)
    return event


def used(**counts):
    return {f"gen_ai.usage.{name}_tokens": count for name, count in counts.items()}


def langfuse(**details):
    return {"langfuse.observation.type": "generation", "langfuse.observation.usage_details": details}


USAGE = {
    "older OpenLLMetry": (
        {"llm.request.type": "chat", "llm.usage.total_tokens": 110} | used(prompt=100, completion=10),
        (100, 10, None, None, None),
    ),
    "counts as text": (CHAT | used(input="100", output=10.0), (100, 10, None, None, None)),
    "cache larger than input": (
        CHAT | used(input=5, output=1, cache_read_input=95),
        (100, 1, 95, None, None),
    ),
    "cache shown apart by the total": (
        CHAT | used(input=70, output=10, cache_read_input=20, cache_write_input=10, total=110),
        (100, 10, 20, 10, None),
    ),
    "reasoning shown apart by the total": (
        CHAT | used(input=100, output=10, reasoning=5, total=115),
        (100, 15, None, None, 5),
    ),
    "reasoning already included": (
        CHAT | used(input=100, output=10, reasoning=5, total=110),
        (100, 10, None, None, 5),
    ),
    "Gemini's thoughts only in the total": (
        CHAT | {"gen_ai.request.model": "gemini-2.5-pro"} | used(input=100, output=10, total=610),
        (100, 510, None, None, 500),
    ),
    "Vercel 4": (
        {
            "ai.operationId": "ai.streamText.doStream",
            "ai.usage.promptTokens": 9,
            "ai.usage.completionTokens": 2,
        },
        (9, 2, None, None, None),
    ),
    "Vercel 5 with Anthropic": (
        {
            "ai.operationId": "ai.generateText.doGenerate",
            "ai.response.providerMetadata": {
                "anthropic": {
                    "usage": {"input_tokens": 70, "cache_read_input_tokens": 20},
                    "cacheCreationInputTokens": 10,
                }
            },
        }
        | used(input=70, output=10),
        (100, 10, 20, 10, None),
    ),
    "Langfuse with Anthropic": (
        langfuse(
            input_tokens=70, output_tokens=10, cache_read_input_tokens=20, cache_creation_input_tokens=10
        ),
        (100, 10, 20, 10, None),
    ),
    "Langfuse with LangChain": (
        langfuse(input=80, output=6, total=110, input_cache_read=20, output_reasoning=4),
        (100, 10, 20, None, 4),
    ),
    "Langfuse with details not subtracted": (
        langfuse(input=100, output=10, total=110, input_cache_read=20),
        (100, 10, 20, None, None),
    ),
    "Logfire": (
        {
            "logfire.msg_template": "Chat Completion with {request_data[model]!r}",
            "response_data": {"usage": {"prompt_tokens": 9, "completion_tokens": 2}},
        },
        (9, 2, None, None, None),
    ),
    "LiteLLM": ({"llm.request.type": "acompletion"} | used(prompt=9, completion=2), (9, 2, None, None, None)),
    "Google ADK": (
        {
            "gen_ai.request.model": "gemini-2.5-flash",
            "gcp.vertex.agent.llm_response": {
                "usage_metadata": {
                    "prompt_token_count": 9,
                    "candidates_token_count": 2,
                    "thoughts_token_count": 1,
                }
            },
        }
        | used(input=9, output=2),
        (9, 3, None, None, 1),
    ),
    "Semantic Kernel": (
        {
            "gen_ai.operation.name": "chat.completions",
            "gen_ai.response.prompt_tokens": 9,
            "gen_ai.response.completion_tokens": 2,
        },
        (9, 2, None, None, None),
    ),
    "an embedding": ({"gen_ai.operation.name": "embeddings"} | used(input=9), (9, 0, None, None, None)),
    "a filtered answer": (
        CHAT | {"gen_ai.response.finish_reasons": ["content_filter"]} | used(input=9, output=0),
        (9, 0, None, None, None),
    ),
}


@pytest.mark.parametrize(("attributes", "counts"), USAGE.values(), ids=USAGE)
def test_input_includes_cache_and_output_includes_reasoning(attributes, counts):
    assert tuple(map(one(attributes)["usage"].get, COUNTS)) == counts


@pytest.mark.parametrize("counts", [{}, used(input=0, output=0), used(input=110, output=0), used(input=-1)])
def test_zeros_and_estimates_are_unknown_usage(counts):
    assert "usage" not in one(CHAT | counts | {"gen_ai.usage.cost": 0.5})


def test_a_stream_that_openlit_estimated_is_unknown_usage():
    stream = CHAT | {"gen_ai.request.stream": True} | used(input=110, output=30)
    assert "usage" not in one(stream, scope="openlit.instrumentation.openai")
    assert "usage" in one(stream | used(cache_read_input=0), scope="openlit.instrumentation.openai")


def test_a_frameworks_cost_is_only_an_estimate():
    usage = one(CHAT | used(input=9, output=2) | {"operation.cost": 0.25})["usage"]
    assert usage == {"input_tokens": 9, "output_tokens": 2, "estimated_cost_usd": Decimal("0.25")}


@pytest.mark.parametrize(
    ("said", "provider"),
    [
        ("anthropic.messages", "anthropic"),
        ("az.ai.openai", "azure"),
        ("gcp.gemini", "google"),
        ("aws.bedrock", "aws"),
        ("vertex.anthropic.messages", "google"),
        ("x_ai", "x-ai"),
        ("OpenAI", "openai"),
        ("strands-agents", None),
        ("gcp.vertex.agent", None),
    ],
)
def test_a_provider_is_named_as_the_price_list_names_it(said, provider):
    assert one(CHAT | {"gen_ai.system": said}).get("provider") == provider


def test_the_price_list_has_every_hosted_provider():
    assert PROVIDERS.keys() - {provider.id for provider in providers} == {"ollama"}


@pytest.mark.parametrize(
    ("attributes", "response_id"),
    [
        (LLM | {"output.value": {"id": "chatcmpl-1", "model": "gpt-4o", "choices": []}}, "chatcmpl-1"),
        (LLM | {"output.value": {"id": "order-1042", "model": "a bicycle"}}, None),
        (CHAT | {"gen_ai.response.id": "lc_run--01a2"}, None),
        (CHAT | {"gen_ai.response.id": "__fake_id__"}, None),
    ],
)
def test_only_a_providers_id_is_a_response_id(attributes, response_id):
    assert one(attributes).get("response_id") == response_id


@pytest.mark.parametrize(
    ("attributes", "step_type", "incidental"),
    [
        ({"gen_ai.agent.name": "helper", "gen_ai.request.model": "gpt-4o"} | used(input=9), "agent", None),
        ({"gen_ai.operation.name": "plan", "gen_ai.request.model": "gpt-4o"}, "step", None),
        (TOOL | {"gen_ai.tool.name": "(merged tools)"}, "step", None),
        ({"openinference.span.kind": "RETRIEVER"}, "retrieve", None),
        ({"gen_ai.operation.name": "create_agent"}, "other", True),
        ({"db.system": "postgresql", "request_data": {"model": "a bicycle"}}, "other", True),
    ],
)
def test_a_model_or_tool_name_does_not_make_a_call(attributes, step_type, incidental):
    event = one(attributes)
    assert (event["step_type"], event.get("incidental")) == (step_type, incidental)


@pytest.mark.parametrize("place", [{"parent_span_id": ""}, {"remote_parent": True}])
def test_a_root_that_is_a_model_call_also_ends_a_run(place):
    call, run = mapped(CHAT, **place)
    assert (call["event"], run["event"]) == ("model_call_completed", "run_finished")
    assert call["event_id"] != run["event_id"] and call["incidental"] and run["incidental"]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda id, text: {"type": "tool", "data": {"content": text, "id": id, "tool_call_id": id}},
        lambda id, text: {"toolUseId": id, "status": "success", "content": [{"text": text}]},
        lambda id, text: f"content='{text}' name='search' tool_call_id='{id}'",
        lambda id, text: {"update": {"messages": [{"content": text, "id": f"lc_{id}", "tool_call_id": id}]}},
    ],
)
def test_a_per_call_id_does_not_change_a_results_digest(wrap):
    cases = (("call_1", "same"), ("call_2", "same"), ("call_2", "other"))
    first, second, third = (one(TOOL | {"gen_ai.tool.call.result": wrap(*c)})["result_digest"] for c in cases)
    assert first == second != third


def test_arguments_are_digested_as_json_and_hidden_ones_not_at_all():
    texts = ('{"a": 1, "b": 2}', '{"b":2,"a":1}', "__REDACTED__")
    first, second, hidden = (one({"openinference.span.kind": "TOOL", "input.value": text}) for text in texts)
    assert first["argument_digest"] == second["argument_digest"] and "argument_digest" not in hidden


def test_strands_arguments_are_read_from_span_events():
    in_event = one(TOOL, events=[("gen_ai.tool.message", {"content": '{"a": 1}'})])
    assert (
        in_event["argument_digest"] == one(TOOL | {"gen_ai.tool.call.arguments": {"a": 1}})["argument_digest"]
    )


@pytest.mark.parametrize(
    ("exception", "status", "code"),
    [
        ("langgraph.errors.GraphInterrupt", "ok", None),
        ("asyncio.exceptions.CancelledError", "cancelled", "CancelledError"),
        ("MaxTurnsExceeded", "limit", "MaxTurnsExceeded"),
        ("openai.RateLimitError", "error", "RateLimitError"),
        ("no account for Mira", "error", None),
    ],
)
def test_an_exception_gives_its_class_and_control_flow_is_no_failure(exception, status, code):
    event = one(TOOL, error=True, events=[("exception", {"exception.type": exception})])
    assert (event["status"], event.get("error_code")) == (status, code)


@pytest.mark.parametrize("name", ["Write to Mira", "GET /users/Mira", "SELECT 'Mira'", "给Mira写信"])
@pytest.mark.parametrize("attributes", [{}, TOOL, {"traceloop.span.kind": "task"}])
@pytest.mark.parametrize("parent", ["", "c" * 16])
def test_a_span_name_that_may_be_content_is_not_kept(name, attributes, parent):
    events = mapped(attributes | {"name": "Mira"}, name=name, parent_span_id=parent)
    assert b"Mira" not in b"".join(map(dumps, events))


def test_the_attributes_that_name_a_user_are_settable():
    mapper = SpanMapper(Settings(subject_attributes="app.context>customer.id"))
    attributes = {"app.context": {"customer": {"id": 42}}, "user.id": "staff"}
    assert one(attributes, mapper)["subject_hash"] == KEY.subject("42")
    assert one(attributes)["subject_hash"] == KEY.subject("staff")


def test_a_summary_has_scrubbed_excerpts_without_reasoning():
    parts = [{"type": "reasoning", "content": "a private thought"}, {"type": "text", "content": "Shipped"}]
    whole = json.dumps([{"parts": parts}])
    event = one(
        CHAT | {"gen_ai.prompt": "I am mira@example.com", "gen_ai.output.messages": whole}, SUMMARISER
    )
    assert event["input_excerpt"] == "I am [email]" and "Shipped" in event["output_excerpt"]
    for output in whole, whole[:-5]:
        assert b"private" not in dumps(one(CHAT | {"gen_ai.output.messages": output}, SUMMARISER))


SOURCES = [
    source.partition(">") for v in VOCABULARIES for text in v.facts.values() for source in text.split()
]
WORDS = sorted(
    {word for *_, path in SOURCES for word in path.split(".")} | {"input", "prompt_tokens", "choices"}
)
ODD = st.recursive(
    st.sampled_from(
        [None, True, -1, 0, 7, 2**32 - 1, 10**400, 1e308, float("nan"), "", "\ud800\0", b"\xff", "x" * 9999]
    ),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
    max_leaves=4,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(ODD, min_size=3, max_size=7), st.sampled_from([CHAT, TOOL, {}]), st.randoms(use_true_random=True)
)
def test_odd_values_in_any_attribute_give_valid_events(values, kind, random):
    attributes = {attribute: random.choice(values) for attribute, *_ in SOURCES if random.random() < 0.5}
    start, end = (random.choice([0, 10**18, 2**64 - 1]) for _ in range(2))
    span = CHILD._replace(attributes=attributes | kind, resource=attributes, start_ns=start, end_ns=end)
    for mapper in MAPPER, SUMMARISER:
        events = mapper.events(span._replace(error=True, remote_parent=random.random() < 0.5), KEY)
        assert {CONTRACT.validate_json(dumps(event))["run_id"] for event in events} == {CHILD.trace_id}


def test_an_hour_long_cache_write_is_priced_above_a_short_one():
    def cost(lasting):
        hour = {"anthropic.usage.cache_creation.ephemeral_1h_input_tokens": lasting}
        usage = one(CHAT | used(input=1000, output=10, cache_write_input=1000) | hour)["usage"]
        tokens = Tokens(*(usage.get(name, 0) for name in COUNTS))
        return price("claude-sonnet-4-5", "anthropic", CHILD.end_ns // 1000, tokens, usage.get("units", {}))

    assert cost(1000) - cost(0) == 1000 * (6 - Decimal("3.75")) / 10**6


@pytest.mark.parametrize("client", ["OpenAI", "Anthropic"])
def test_building_a_request_is_not_a_model_call(client):
    attributes = LLM | {"llm.model_name": "gpt-4o"}
    assert one(attributes, name=f"{client}._prepare_chat_with_tools")["event"] == "step_finished"
    assert one(attributes, name=f"{client}.achat")["event"] == "model_call_completed"


@pytest.mark.parametrize("tool", ["FunctionTool", "QueryEngineTool", "RetrieverTool"])
def test_a_tool_that_passes_a_call_on_to_itself_is_called_once(tool):
    attributes = {"openinference.span.kind": "TOOL", "tool.name": "lookup"}
    events = [one(attributes, name=f"{tool}.{method}")["event"] for method in ("__call__", "call")]
    assert events == ["step_finished", "tool_call_completed"]
