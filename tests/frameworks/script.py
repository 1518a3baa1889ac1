"""What the model does in each scenario, and the texts that must not be stored."""

PLANTED = {
    "system": "zqsystemwv",
    "question": "zqquestionwv",
    "argument": "zqargumentwv",
    "result": "zqresultwv",
    "answer": "zqanswerwv",
    "error": "zqerrorwv",
    "user": "zquserwv",
}
MODEL = "gpt-4o-mini"
DATED_MODEL = "gpt-4o-mini-2024-07-18"

ANSWER = []
_LOOKUP = [("lookup", "invoice")]
# The model's replies, in order: an HTTP status to fail with, or the (tool, topic) calls to ask for.
SCRIPTS = {
    "client_retry": [429, _LOOKUP, 500, ANSWER],
    "framework_retry": [500, _LOOKUP, 429, ANSWER],
    "parallel_tools": [[("fetch", topic) for topic in ("orders", "refunds", "tickets")], ANSWER],
    "parallel_requests": [[("vote", "refund")], ANSWER],
    "loop": [*[_LOOKUP] * 6, ANSWER],
}
BALLOT = f"ballot {PLANTED['question']}"
"""The question that the tool `vote` puts to the model twice at once."""


def question(scenario):
    return f"scenario:{scenario} {PLANTED['question']}"


def user(scenario):
    return f"{PLANTED['user']}-{scenario}@example.com"
