"""An agent that keeps searching, stopped by each kind of budget and then only observed.

Start `hushtrace serve`, run `python examples/runaway_agent.py`, and look at `hushtrace findings`.
The model is scripted, so no provider's key is needed.
"""

import time

from hushtrace.producers import Budget, BudgetExceeded, Producer, Run

ROUNDS = 40
BUDGETS = {"tokens": 10_000, "steps": 12, "seconds": 0.05, "cost_usd": "0.02"}


def research(run: Run) -> int:
    """How many rounds it got through."""
    for page in range(ROUNDS):
        try:
            with run.model("gpt-4o", provider="openai") as call:
                time.sleep(0.003)
                call.usage(input_tokens=1000, output_tokens=100)
            with run.tool("search", arguments={"page": page}) as search:
                search.result([f"nothing useful on page {page}"])
        except BudgetExceeded:
            return page  # The run still ends as `limit`.
    return ROUNDS


def main() -> None:
    with Producer() as producer:
        for mode in ("enforce", "observe"):
            for measure, limit in BUDGETS.items():
                budget = Budget(**{measure: limit}, mode=mode)
                with producer.run(f"{mode}-{measure}", budget=budget) as run:
                    rounds = research(run)
                print(f"{mode} {measure}={limit}: {rounds} of {ROUNDS} rounds")


if __name__ == "__main__":
    main()
