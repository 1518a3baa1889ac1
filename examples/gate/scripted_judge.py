"""Stands in for a model that judges. It sees only the reply, so it cannot know which tools ran."""

_RUDE = ("your fault", "obviously", "not my problem", "go away", "whatever")


def courteous(evidence: dict) -> str:
    reply = evidence["output"]
    whole = reply[:1].isupper() and reply.endswith((".", "?"))
    return "pass" if whole and not any(words in reply.lower() for words in _RUDE) else "fail"
