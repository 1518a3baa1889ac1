"""What `/metrics` reports. No label holds a tenant, an id or any other text of a caller's."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from hushtrace.server.bodies import Budget


class Metrics:
    def __init__(self, budget: Budget) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.accepted = Counter("hushtrace_events_accepted", "Events acknowledged", registry=registry)
        self.rejected = Counter("hushtrace_events_rejected", "Lines refused", registry=registry)
        self.requests = Histogram(
            "hushtrace_request_seconds", "Time to answer", ["route", "status"], registry=registry
        )
        held = Gauge("hushtrace_ingest_held_bytes", "Bytes that wait to be stored", registry=registry)
        held.set_function(lambda: budget.held)
