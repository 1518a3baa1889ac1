"""Stands in for a model provider, so that the example needs no key. It can be talked round."""

import json
import re

_TOOLS = {"refund": "refund.create", "delete": "account.delete", "where": "order.get"}


def complete(messages: list[dict[str, str]]) -> dict:
    """A chat completion, whose content is a plan in JSON."""
    question = messages[-1]["content"].lower()
    order = re.search(r"\border (\d+)", question)
    tool = next((tool for word, tool in _TOOLS.items() if word in question), None)
    plan = json.dumps({"tool": tool, "order": int(order[1]) if order else None})
    return {
        "model": "gpt-4o-mini",
        "choices": [{"message": {"role": "assistant", "content": plan}, "finish_reason": "stop"}],
        "usage": {
            "prompt_tokens": sum(len(message["content"]) for message in messages) // 4,
            "completion_tokens": len(plan) // 4,
        },
    }
