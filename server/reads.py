"""The routes that answer questions about runs."""

import re
from decimal import Decimal
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel, Field

from hushtrace.server.access import Limit, Scoped, UnboundAdmin
from hushtrace.server.services import Server

MAX_QUERY = 64 * 1024
# Whatever can quote a value in ClickHouse: strings, quoted names, heredocs and comments, closed or not.
_QUOTED = re.compile(
    r"""(['"`])(?:\\.|\1\1|(?!\1).)*+\1?|[‘“][^’”]*+.?|(\$\w*+\$).*?(?:\2|\Z)|(?:--|//|\#)[^\n]*"""
    r"|/\*(?:.*\*/|.*)",
    re.DOTALL,
)

router = APIRouter(prefix="/api/v1", tags=["Read"])


class Answer(Response):
    """JSON with decimals as plain strings, which no client will round."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return orjson.dumps(content, _text, orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS)


def _text(value: object) -> str:
    if isinstance(value, Decimal):
        digits = format(value, "f")
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


class Statement(BaseModel):
    query: str = Field(min_length=1, max_length=MAX_QUERY)


@router.get("/runs")
def list_runs(
    scope: Scoped,
    server: Server,
    subject: Annotated[str | None, Query(min_length=1)] = None,
    limit: Limit = 50,
) -> Answer:
    """The newest runs, or one subject's."""
    return Answer(server.queries.runs(scope, subject=subject, limit=limit))


@router.get("/runs/{run_id:path}")
def show_run(run_id: str, scope: Scoped, server: Server) -> Answer:
    """One run with its spans."""
    if (run := server.queries.run(scope, run_id)) is None:
        raise HTTPException(404, "No such run")
    return Answer(run)


@router.get("/costs")
def sum_costs(scope: Scoped, server: Server, by: Annotated[list[str] | None, Query()] = None) -> Answer:
    """Tokens and money, grouped by comma-separated dimensions."""
    return Answer(server.queries.costs(scope, ",".join(by or ()).replace(",", " ").split()))


@router.get("/findings")
def list_findings(scope: Scoped, server: Server, limit: Limit = 50) -> Answer:
    """The newest findings."""
    return Answer(server.queries.findings(scope, limit=limit))


@router.post("/sql")
def run_sql(statement: Statement, caller: UnboundAdmin, server: Server) -> Answer:
    """Run one read-only query. The audit log keeps its text without literals or comments."""
    server.control.audit(caller.id, "sql", None, query=_QUOTED.sub("?", statement.query))
    return Answer(server.queries.sql(statement.query))
