"""What each instrumentation calls things. To support another, add a table.

A fact lists its sources, separated by spaces. A source is an attribute, `event/attribute` for one of
a span event, or either followed by `>path.in.its.json`. The first source present wins, so a
number that a span repeats under several names is read once.
"""

from typing import NamedTuple

MODEL, EMBEDDING, TOOL, AGENT, STEP = "model", "embedding", "tool", "agent", "step"
ASIDE, UNFINISHED = "aside", "unfinished"
"""Kinds of span. Any other word is the type of a step. An aside alone makes no run."""


class Vocabulary(NamedTuple):
    kinds: dict[str, dict[str, str | tuple[str, ...]]]
    """For an attribute that says what a span is: each kind, with the values that mean it."""
    facts: dict[str, str]
    blanks: tuple[str, ...] = ()
    """What it writes in place of a value that it hides or lacks."""
    needs: str = ""
    """An attribute without which its facts, having common names, mean something else."""


def _under(prefix: str, names: str) -> str:
    return "".join(f" {prefix}{name} " for name in names.split())


_USER, _SESSION = "user_id userId user.id", "session_id sessionId thread_id threadId conversation_id"

VERCEL = Vocabulary(
    kinds={
        "ai.operationId": {
            MODEL: "ai.generateText.doGenerate ai.streamText.doStream"
            " ai.generateObject.doGenerate ai.streamObject.doStream",
            EMBEDDING: "ai.embed.doEmbed ai.embedMany.doEmbed",
            TOOL: "ai.toolCall",
            AGENT: "ai.generateText ai.streamText ai.generateObject ai.streamObject",
        }
    },
    facts={
        "agent": "ai.telemetry.functionId",
        "user": _under("ai.telemetry.metadata.", _USER) + _under("ai.settings.context.", _USER),
        "conversation": _under("ai.telemetry.metadata.", _SESSION) + _under("ai.settings.context.", _SESSION),
        "model": "ai.response.model",
        "requested_model": "ai.model.id",
        "provider": "ai.model.provider",
        "response_id": "ai.response.id",
        "temperature": "ai.settings.temperature",
        "stop_reason": "ai.response.finishReason ai.finishReason",
        "input_tokens": _under("ai.usage.", "inputTokens promptTokens tokens"),
        "output_tokens": _under("ai.usage.", "outputTokens completionTokens"),
        "total_tokens": "ai.usage.totalTokens",
        "uncached_tokens": "ai.usage.inputTokenDetails.noCacheTokens"
        " ai.response.providerMetadata>anthropic.usage.input_tokens",
        "cache_read_tokens": _under("ai.usage.", "inputTokenDetails.cacheReadTokens cachedInputTokens")
        + _under(
            "ai.response.providerMetadata>",
            "anthropic.usage.cache_read_input_tokens anthropic.cacheReadInputTokens"
            " openai.cachedPromptTokens",
        ),
        "cache_write_tokens": "ai.usage.inputTokenDetails.cacheWriteTokens"
        " ai.response.providerMetadata>anthropic.cacheCreationInputTokens",
        "reasoning_tokens": _under("ai.usage.", "outputTokenDetails.reasoningTokens reasoningTokens")
        + "ai.response.providerMetadata>openai.reasoningTokens",
        "cache_write_1h_tokens": "ai.response.providerMetadata"
        ">anthropic.usage.cache_creation.ephemeral_1h_input_tokens",
        "tool": "ai.toolCall.name",
        "arguments": "ai.toolCall.args ai.toolCall.input",
        "result": "ai.toolCall.result ai.toolCall.output",
        "input": "ai.prompt.messages ai.prompt",
        "output": "ai.response.text ai.response.object ai.response.toolCalls",
    },
)

_LANGCHAIN = "output.value>generations.0.0.message.kwargs.response_metadata."
OPENINFERENCE = Vocabulary(
    kinds={
        "openinference.span.kind": {
            MODEL: "LLM",
            EMBEDDING: "EMBEDDING",
            TOOL: "TOOL",
            AGENT: "AGENT",
            "retrieve": "RETRIEVER RERANKER",
            "check": "GUARDRAIL EVALUATOR",
        }
    },
    facts={
        "agent": "agent.name",
        "user": "user.id" + _under("metadata>", _USER) + "llm.invocation_parameters>user",
        "conversation": "session.id" + _under("metadata>", _SESSION),
        "model": _LANGCHAIN + "model_name",
        "requested_model": "llm.model_name embedding.model_name llm.invocation_parameters>model",
        "provider": "llm.provider llm.system",
        "response_id": _LANGCHAIN + "id output.value>llm_output.id",
        "response": "output.value output.value>raw",
        "temperature": "llm.invocation_parameters>temperature",
        "stop_reason": "llm.finish_reason",
        "input_tokens": "llm.token_count.prompt",
        "output_tokens": "llm.token_count.completion",
        "total_tokens": "llm.token_count.total",
        "cache_read_tokens": "llm.token_count.prompt_details.cache_read",
        "cache_write_tokens": "llm.token_count.prompt_details.cache_write",
        "reasoning_tokens": "llm.token_count.completion_details.reasoning",
        "cost": "llm.cost.total",
        "tool": "tool.name",
        "arguments": "input.value",
        "result": "output.value",
        "tool_status": "output.value>data.status",
        "input": "input.value",
        "output": "llm.output_messages.0.message.content output.value",
    },
    blanks=("__REDACTED__",),
)

_DETAILS = "langfuse.observation.usage_details>"
LANGFUSE = Vocabulary(
    kinds={
        "langfuse.observation.type": {
            MODEL: "generation",
            EMBEDDING: "embedding",
            TOOL: "tool",
            AGENT: "agent",
            "retrieve": "retriever",
            "check": "guardrail evaluator",
        }
    },
    facts={
        "user": "langfuse.user.id"
        + _under("langfuse.trace.metadata.", _USER)
        + _under("langfuse.observation.metadata.", _USER + " langfuse_user_id"),
        "conversation": "langfuse.session.id",
        "release": "langfuse.release",
        "model": "langfuse.observation.model.name",
        "response": "langfuse.observation.output",
        "temperature": "langfuse.observation.model.parameters>temperature",
        "usage": "langfuse.observation.usage_details",
        "total_tokens": _under(_DETAILS, "total total_tokens"),
        "cache_read_tokens": _under(
            _DETAILS,
            "input_cache_read input_cached_tokens cache_read_input_tokens input_token_details.cache_read",
        ),
        "cache_write_tokens": _under(
            _DETAILS, "input_cache_creation cache_creation_input_tokens input_token_details.cache_creation"
        ),
        "reasoning_tokens": _under(
            _DETAILS, "output_reasoning output_reasoning_tokens output_token_details.reasoning"
        ),
        "cost": "langfuse.observation.cost_details>total",
        "arguments": "langfuse.observation.input",
        "result": "langfuse.observation.output",
        "level": "langfuse.observation.level",
        "input": "langfuse.observation.input",
        "output": "langfuse.observation.output",
    },
)

GOOGLE_ADK = Vocabulary(
    kinds={"gen_ai.tool.name": {STEP: ("(merged tools)",)}},
    facts={
        "conversation": "gcp.vertex.agent.session_id",
        "response": "gcp.vertex.agent.llm_response",
        "usage": "gcp.vertex.agent.llm_response>usage_metadata",
        "arguments": "gcp.vertex.agent.tool_call_args",
        "result": "gcp.vertex.agent.tool_response",
        "input": "gcp.vertex.agent.llm_request",
        "output": "gcp.vertex.agent.llm_response",
    },
    blanks=("{}", "N/A", "<not serializable>"),
)

_CHAT = (
    "chat completion acompletion text_completion atext_completion generate_content responses aresponses"
    " anthropic_messages chat.completions chat.streaming_completions text.completions"
    " text.streaming_completions text_completions"
)
_EMBED = "embeddings embedding aembedding"
GEN_AI = Vocabulary(
    kinds={
        "gen_ai.operation.name": {
            MODEL: _CHAT,
            EMBEDDING: _EMBED,
            TOOL: "execute_tool",
            AGENT: "invoke_agent invoke_workflow invoke_swarm invoke_graph",
            STEP: "agent_step execute_task execute_event_loop_cycle",
            "retrieve": "retrieval vectordb rerank",
            ASIDE: "create_agent",
        }
    },
    facts={
        "agent": "gen_ai.agent.name gen_ai.workflow.name",
        "user": "enduser.id enduser.pseudo.id gen_ai.user.id user_id userId gen_ai.user gen_ai.request.user",
        "conversation": "pydantic_ai.root_conversation_id gen_ai.conversation.id",
        "model": "gen_ai.response.model",
        "requested_model": "gen_ai.request.model",
        "provider": "gen_ai.provider.name gen_ai.system",
        "response_id": "gen_ai.response.id",
        "temperature": "gen_ai.request.temperature",
        "stop_reason": "gen_ai.response.finish_reasons gen_ai.response.finish_reason"
        " anthropic.message.stop_reason",
        "service_tier": "openai.response.service_tier gen_ai.openai.response.service_tier"
        " anthropic.response.service_tier",
        "input_tokens": _under("gen_ai.usage.", "input_tokens prompt_tokens")
        + "gen_ai.response.prompt_tokens",
        "output_tokens": _under("gen_ai.usage.", "output_tokens completion_tokens")
        + "gen_ai.response.completion_tokens",
        "total_tokens": "gen_ai.usage.total_tokens",
        "uncached_tokens": "gen_ai.usage.details.input_tokens",
        "cache_read_tokens": _under(
            "gen_ai.usage.",
            "cache_read.input_tokens cache_read_input_tokens cache_read_tokens input_tokens.cached"
            " cached_tokens details.cache_read_tokens details.cache_read_input_tokens details.cached_tokens"
            " details.cached_content_tokens",
        ),
        "cache_write_tokens": _under(
            "gen_ai.usage.",
            "cache_creation.input_tokens cache_write.input_tokens cache_creation_input_tokens"
            " cache_write_input_tokens details.cache_write_tokens details.cache_creation_input_tokens",
        ),
        "reasoning_tokens": _under(
            "gen_ai.usage.",
            "reasoning.output_tokens reasoning_tokens output_tokens.reasoning experimental.reasoning_tokens"
            " details.reasoning_tokens details.thinking_tokens details.thoughts_tokens",
        ),
        "cache_write_1h_tokens": "anthropic.usage.cache_creation.ephemeral_1h_input_tokens",
        "cost": "operation.cost gen_ai.usage.cost gen_ai.cost.total_cost",
        "tool": "gen_ai.tool.name",
        "arguments": "gen_ai.tool.call.arguments gen_ai.tool.arguments gen_ai.tool.input"
        " gen_ai.tool.message/content gen_ai.input.messages>0.parts.0.arguments",
        "result": "gen_ai.tool.call.result gen_ai.tool.output gen_ai.choice/message"
        " gen_ai.output.messages>0.parts.0.response",
        "tool_status": "gen_ai.tool.status tool.status",
        "error": "error.type exception/exception.type",
        "error_message": "exception/exception.message",
        "input": "gen_ai.input.messages gen_ai.user.message/content gen_ai.prompt",
        "output": "gen_ai.output.messages gen_ai.choice/message gen_ai.completion",
    },
    blanks=("unknown", "None"),
)

OPENLLMETRY = Vocabulary(
    kinds={
        "llm.request.type": {MODEL: _CHAT, EMBEDDING: _EMBED, "retrieve": "rerank"},
        "traceloop.span.kind": {TOOL: "tool", AGENT: "agent", STEP: "workflow task"},
    },
    facts={
        "label": "traceloop.entity.name",
        "user": _under("traceloop.association.properties.", _USER) + "llm.user",
        "conversation": _under("traceloop.association.properties.", _SESSION),
        "stop_reason": "gen_ai.completion.0.finish_reason llm.response.finish_reason",
        "input_tokens": "llm.usage.prompt_tokens",
        "output_tokens": "llm.usage.completion_tokens",
        "total_tokens": "llm.usage.total_tokens",
        "reasoning_tokens": "llm.usage.reasoning_tokens",
        "model": "llm.response.model",
        "requested_model": "llm.request.model",
        "provider": "llm.vendor",
        "arguments": "traceloop.entity.input",
        "result": "traceloop.entity.output",
        "input": "traceloop.entity.input gen_ai.prompt.0.content",
        "output": "traceloop.entity.output gen_ai.completion.0.content",
    },
    blanks=("None",),
)

LITELLM = Vocabulary(
    kinds={},
    facts={
        "user": "metadata.user_api_key_end_user_id",
        "cost": "hidden_params>response_cost",
    },
    blanks=("None",),
)

PYDANTIC_AI = Vocabulary(
    kinds={},
    facts={
        "agent": "agent_name",
        "user": _under("logfire.metadata>", _USER),
        "arguments": "tool_arguments",
        "result": "tool_response",
        "output": "final_result",
    },
)

_LOGFIRE_APIS = ("Chat Completion", "Completion", "Responses API", "Message")
LOGFIRE = Vocabulary(
    kinds={
        "logfire.span_type": {UNFINISHED: "pending_span"},
        "logfire.msg_template": {
            MODEL: tuple(f"{api} with {{request_data[model]!r}}" for api in _LOGFIRE_APIS),
            EMBEDDING: ("Embedding Creation with {request_data[model]!r}",),
            TOOL: ("Function: {name}",),
            AGENT: ("Agent run: {name!r}",),
        },
    },
    facts={
        "label": "name",
        "user": "request_data>user",
        "requested_model": "request_data>model",
        "usage": "response_data>usage",
        "arguments": "input",
        "result": "output",
    },
    needs="logfire.msg_template",
)

VOCABULARIES = (
    VERCEL,
    OPENINFERENCE,
    LANGFUSE,
    GOOGLE_ADK,
    GEN_AI,
    OPENLLMETRY,
    LITELLM,
    PYDANTIC_AI,
    LOGFIRE,
)
"""Where a span speaks several, the earlier wins."""

HINTS = (
    (MODEL, "gen_ai.response.id"),
    (STEP, "ai.operationId openinference.span.kind gen_ai.operation.name event_loop.cycle_id"),
    (MODEL, "gen_ai.response.model gen_ai.response.finish_reasons"),
    (ASIDE, "pydantic_ai.model_request.attempt"),  # It got no response; its parent is the call.
    (TOOL, "gen_ai.tool.name gcp.vertex.agent.tool_call_args"),
    (AGENT, "gen_ai.agent.name agent_name"),
    (MODEL, "gen_ai.request.model llm.model_name"),
    (STEP, "langfuse.observation.type traceloop.span.kind"),
)
"""For a span whose kind no table gives: the first kind that it has an attribute of."""

NOT_CALLS = (
    "._prepare_chat_with_tools",
    "FunctionTool.__call__",
    "EngineTool.__call__",
    "RetrieverTool.__call__",
)
"""How the names end of LlamaIndex's spans that are marked as calls, yet only build or pass on a request."""

PROVIDERS = {
    "azure": "azure az",
    "aws": "aws bedrock amazon",
    "google": "google gemini vertex vertexai",
    "x-ai": "xai",
    "mistral": "mistral mistralai",
    "moonshotai": "moonshot moonshotai",
    "together": "together togetherai",
    "voyageai": "voyage voyageai",
} | {
    name: name
    for name in (
        *("openrouter", "groq", "cerebras", "fireworks", "deepseek", "cohere", "perplexity", "databricks"),
        *("cloudflare", "baseten", "novita", "ovhcloud", "minimax", "zai", "ollama", "anthropic", "openai"),
    )
}
"""Each provider in the price list, with the words that name it. A cloud comes before the makers it hosts.

Ollama has no prices, and is here so that a local model does not get those of a hosted one.
"""
NOT_PROVIDERS = ("gcp.vertex.agent",)

OWN_IDS = ("run-", "lc_", "aitxt-", "aiobj-", "__fake_id__")
"""How the response ids begin that a framework makes up when it lacks the provider's."""

ESTIMATING_SCOPES = ("openlit.instrumentation.openai",)
"""These estimate the usage of a stream that has none. Only their true counts come with cache counts."""

ONE_CALL_SCOPES = ("openinference.instrumentation.openai_agents",)
"""Under one parent, these follow a failed call only with its retry. A failed span lacks the request."""

OUTCOMES = {
    "ok": "GraphInterrupt NodeInterrupt GraphBubbleUp ParentCommand CallDeferred ApprovalRequired"
    " InterruptException GeneratorExit StopIteration StopAsyncIteration",
    "cancelled": "CancelledError KeyboardInterrupt AbortError WorkflowCancelledByUser",
    "limit": "GraphRecursionError MaxTurnsExceeded UsageLimitExceeded LlmCallsLimitExceededError",
}
"""Exceptions that are not failures, by the status that they mean."""

WRAPPERS = (
    ("input_str", "inputs input_str"),
    ("kwargs.tags", "output"),
    ("kwargs.tool_call_id", "kwargs.content"),
    ("data.tool_call_id", "data.content"),
    ("tool_call_id", "content"),
    ("toolUseId", "content input"),
    ("toolCallId", "output result"),
)
"""How frameworks wrap a tool's arguments or result: a path that marks the wrapper, and its stable part."""
