"""Every analytical read, typed and tenant-scoped, for the CLI, the API and the web pages."""

from hushtrace.queries.reads import Queries
from hushtrace.queries.results import Cost, Finding, Run, RunDetail, Span
from hushtrace.queries.scope import QueryError, Scope
from hushtrace.queries.search import RunFilter, cursor

__all__ = [
    "Cost",
    "Finding",
    "Queries",
    "QueryError",
    "Run",
    "RunDetail",
    "RunFilter",
    "Scope",
    "Span",
    "cursor",
]
