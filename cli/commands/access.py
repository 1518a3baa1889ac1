"""Tokens and the audit log."""

from typing import Annotated
from urllib.parse import quote

import typer

from hushtrace.cli.api import Api
from hushtrace.cli.options import Expiry, Json, Limit, Since, Tenant, Until
from hushtrace.cli.output import Row, clock, emit, pairs, say, table

app = typer.Typer()
token = typer.Typer(help="Create, list and revoke access tokens.", no_args_is_help=True)
app.add_typer(token, name="token")


@token.command()
def create(
    role: Annotated[str, typer.Option(help="ingest, viewer, reviewer, content or admin.")],
    tenant: Tenant = None,
    name: Annotated[str | None, typer.Option(help="What the token is for.")] = None,
    expires: Expiry = None,
    json: Json = False,
) -> None:
    """Create a token. It is shown only once."""
    emit(
        Api.configured().post("tokens", role=role, tenant=tenant, name=name, expires_at=expires),
        json,
        _issued,
    )


def _issued(issued: Row) -> None:
    say(f"Created {issued['role']} token {issued['id']}. It will not be shown again.", err=True)
    say(f"HUSHTRACE_TOKEN={issued['token']}")
    if issued["key"]:
        say(f"HUSHTRACE_KEY={issued['key']}")


@token.command("list")
def list_tokens(tenant: Tenant = None, json: Json = False) -> None:
    """List the tokens that are not revoked."""
    emit(Api.configured().get("tokens", tenant=tenant), json, _tokens)


def _tokens(rows: list[Row]) -> None:
    table(
        ("Id", "Role", "Tenant", "Name", "Created (UTC)", "Expires (UTC)"),
        (
            (
                t["id"],
                t["role"],
                t["tenant"] or "(all)",
                t["name"] or "",
                clock(t["created_at"]),
                clock(t["expires_at"]),
            )
            for t in rows
        ),
    )


@token.command()
def revoke(id: Annotated[str, typer.Argument(help="The id from `token list`.")], json: Json = False) -> None:
    """Revoke a token."""
    revoked = Api.configured().request("DELETE", f"/api/v1/tokens/{quote(id, safe='')}")
    emit(revoked, json, lambda _: say(f"Revoked {id}."))


@app.command()
def audit(
    tenant: Tenant = None, since: Since = None, until: Until = None, limit: Limit = 50, json: Json = False
) -> None:
    """Show who ran SQL or changed tokens (admins only)."""
    emit(Api.configured().get("audit", tenant=tenant, since=since, until=until, limit=limit), json, _entries)


def _entries(rows: list[Row]) -> None:
    table(
        ("Time (UTC)", "Token", "Action", "Tenant", "Detail"),
        ((clock(e["time"]), e["actor"], e["action"], e["tenant_hash"], pairs(e["detail"])) for e in rows),
    )
