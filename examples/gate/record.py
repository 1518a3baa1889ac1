"""Record two runs for replay. Run it again to accept a change in what the agent does."""

from pathlib import Path

from hushtrace.evals.replay import save_recording
from hushtrace.producers.testing import capture

QUESTIONS = {"track": "Where is order 8?", "refund": "Could you refund order 7?"}

for name, question in QUESTIONS.items():
    with capture() as captured:
        # Imported here, its producer needs no key or server.
        from support_agent import answer

        answer(question)
    save_recording(captured.recording(), Path(__file__).parent / "recordings" / f"{name}.json")
