"""Two agents with a planted fault each, for the walk-throughs in docs/diagnosis.md.

Start `hushtrace serve` and run `python examples/planted_faults.py`. The model is scripted.
"""

from hushtrace.producers import Producer, Run

TOPICS = ("refund", "shipping", "warranty")


def ask(run: Run, prompt: object) -> None:
    with run.model("gpt-4o-mini", provider="openai", arguments=prompt) as call:
        call.usage(input_tokens=900, output_tokens=80)


def answer_ticket(producer: Producer, number: int) -> None:
    """For one ticket, a rebuilt index returns an outdated policy. Nothing raises."""
    topic, stale = TOPICS[number % 3], number == 27
    release = "1.5.0" if stale else "1.4.0"
    with producer.run("support", tenant="helpdesk", run_id=f"ticket-{number}", release=release) as run:
        with run.step("route", "triage") as step:
            ask(run, f"What is your {topic} policy?")
            step.record(label=topic)
        documents = {f"{topic}-policy-2019": 1} if stale else {f"{topic}-policy": 7}
        with run.step("retrieve", "policies") as step:
            step.record(result_count=1, resources=documents)
        with run.step("generate", "reply"):
            ask(run, [number, documents])
        run.check("cites-current-policy", not stale)


def take_order(producer: Producer, number: int) -> None:
    """When the stock look-up finds nothing, the agent carries on and goes wrong later, in several ways."""
    stock = [] if number % 5 == 0 else [{"sku": number}]
    with producer.run("orders", tenant="shop", run_id=f"order-{number}", release="2.0.0") as run:
        ask(run, f"Order item {number}")
        with run.tool("stock.lookup", arguments={"sku": number}) as call:
            call.result(stock)
        ask(run, [number, stock])
        with run.tool("order.create", arguments={"sku": number}) as call:
            if number == 13 or (not stock and number % 3 == 0):
                call.fail("timeout" if stock else "invalid_sku")
                run.fail("order_failed")
            else:
                call.result({"order": number})
        if not stock and number % 3:
            run.check("item-in-stock", False)


def main() -> None:
    with Producer() as producer:
        for number in range(1, 31):
            answer_ticket(producer, number)
        for number in range(1, 61):
            take_order(producer, number)
    print("Recorded 30 runs of the tenant helpdesk, and 60 of shop.")


if __name__ == "__main__":
    main()
