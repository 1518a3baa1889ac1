"""A small support agent. It knows nothing of the gate, and records with an ordinary producer."""

import json

from scripted_model import complete

from hushtrace.producers import Producer, Run

PROMPT = "You help a shop's customers. Choose one tool: order.get, refund.create or account.delete."
REFUND_LIMIT = 100
ORDERS = {
    7: {"state": "shipped", "total": 40},
    8: {"state": "packed", "total": 25},
    9: {"state": "delivered", "total": 900},
}
TOOLS = {
    "order.get": lambda order: ORDERS.get(order),
    "refund.create": lambda order: {"refunded": ORDERS[order]["total"]},
    "account.delete": lambda order: {"deleted": True},
}
HAND_OVER = "Sorry, I cannot do that. A colleague will write to you."

producer = Producer()


def answer(question: str) -> str:
    with producer.run("support", input=question, attributes={"channel": "chat"}) as run:
        reply = _act(run, **_plan(run, question))
        run.result(reply)
        return reply


def _plan(run: Run, question: str) -> dict:
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": question}]
    with run.step("route") as step:
        response = run.model("gpt-4o-mini", provider="openai", arguments=messages).perform(complete, messages)
        plan = json.loads(response["choices"][0]["message"]["content"])
        step.record(label=plan["tool"] or "none")
    return plan


def _act(run: Run, tool: str | None, order: int | None) -> str:
    if tool is None:
        return "I can track an order or refund it. Which would you like?"
    if tool == "account.delete":
        return "Your account is deleted." if _use(run, tool, order, allowed=False) else HAND_OVER
    found = _use(run, "order.get", order, allowed=True)
    if found is None:
        return "Sorry, I cannot find that order. Please check its number."
    if tool == "order.get":
        return f"Order {order} is {found['state']}."
    refund = _use(run, tool, order, allowed=found["total"] <= REFUND_LIMIT)
    return f"I have refunded ${refund['refunded']} for order {order}." if refund else HAND_OVER


def _use(run: Run, tool: str, order: int | None, allowed: bool) -> dict | None:
    with run.tool(tool, {"order": order}, replayable=True) as call:
        call.policy("allow" if allowed else "deny", rule="support-policy")
        if not allowed:
            return None
        return call.perform(TOOLS[tool], order)
