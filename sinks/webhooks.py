"""Findings go to one webhook, signed as Standard Webhooks specifies, in a body that Slack also takes."""

import asyncio
import base64
import hmac
import html
import json
import logging
import secrets
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

import urllib3

from hushtrace.schemas.settings import ConfigurationError, Settings
from hushtrace.sinks.control import Control
from hushtrace.sinks.store import Store
from hushtrace.sinks.tenants import TenantNames

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10
BATCH = 10
HORIZON_SECONDS = 86_400
"""A finding older than this is no longer news, and is neither sent nor retried."""
_CLAIM_SECONDS = 2 * BATCH * TIMEOUT_SECONDS
_SETTLE_SECONDS = 1.0
_NEVER = 2**62
_DUE = f"""
    SELECT f.*, JSONExtractUInt(c.value, 'attempts') AS attempts
    FROM (
        SELECT tenant_hash, run_id, rule, mode, time, evidence,
            'msg_' || left(hex(SHA256(toJSONString((tenant_hash, run_id, rule, key)))), 32) AS id
        FROM findings WHERE rule IN {{rules:Array(String)}} AND time > toDateTime({{oldest:Int64}})
    ) AS f
    LEFT JOIN (SELECT key, value FROM control FINAL WHERE kind = 'webhook') AS c ON c.key = f.id
    WHERE JSONExtractInt(c.value, 'due') <= {{now:Int64}}
    ORDER BY f.rule != 'alert', attempts, f.time LIMIT {BATCH}"""


class Webhook:
    def __init__(self, url: str, secret: str | None) -> None:
        try:
            self._key = base64.b64decode((secret or "").removeprefix("whsec_"), validate=True)
        except ValueError:
            self._key = b""
        if len(self._key) < 24:
            raise ConfigurationError(
                "HUSHTRACE_WEBHOOK_URL needs HUSHTRACE_WEBHOOK_SECRET: whsec_ and then 24 or more random "
                "bytes in base64, such as `openssl rand -base64 32` prints"
            )
        self._url = url
        self._pool = urllib3.PoolManager(timeout=urllib3.Timeout(total=TIMEOUT_SECONDS), retries=False)

    def signature(self, id: str, timestamp: int, body: bytes) -> str:
        mac = hmac.digest(self._key, f"{id}.{timestamp}.".encode() + body, "sha256")
        return f"v1,{base64.b64encode(mac).decode()}"

    def send(self, id: str, body: bytes, now: datetime) -> str | None:
        """Try once. Returns why it failed, without the URL, which is often itself a secret."""
        timestamp = int(now.timestamp())
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": str(timestamp),
            "webhook-signature": self.signature(id, timestamp, body),
        }
        try:
            with self._pool.request(
                "POST", self._url, body, headers=headers, redirect=False, preload_content=False
            ) as reply:
                return None if 200 <= reply.status < 300 else f"The webhook answered HTTP {reply.status}"
        except urllib3.exceptions.HTTPError as error:
            return f"The webhook did not answer ({type(error).__name__})"


def message(kind: str, time: datetime, text: str, data: Mapping[str, Any]) -> bytes:
    """Slack reads `text`, in which nothing can be a mention or markup; programs read `data`."""
    line = "".join(c if c.isprintable() else " " for c in text[:2000])
    slack = {"text": html.escape(line, quote=False), "mrkdwn": False, "unfurl_links": False}
    return json.dumps({"type": kind, "timestamp": time.isoformat(), "data": data} | slack).encode()


def _announcement(finding: Mapping[str, Any], tenant: str) -> bytes:
    evidence = {k: v for k, v in json.loads(finding["evidence"] or "{}").items() if "subject" not in k}
    facts = {"tenant": tenant, "run_id": finding["run_id"]}
    shown = ", ".join(f"{name} {value}" for name, value in (facts | evidence).items() if value != "")
    data = facts | {"rule": finding["rule"], "mode": finding["mode"], "evidence": evidence}
    return message("finding.raised", finding["time"], f"Hushtrace {finding['rule']}: {shown}", data)


class Notifier:
    """Sends each finding at least once. What is sent or due is a control row, so it outlives a restart."""

    def __init__(self, settings: Settings, store: Store, names: Callable[[], TenantNames]) -> None:
        self._settings, self._store, self._control, self._names = settings, store, Control(store), names
        url = settings.webhook_url
        self.webhook = Webhook(url, settings.webhook_secret) if url else None

    async def notify(self, clock: Callable[[], datetime]) -> None:
        """Make one attempt at each of the next few findings that are due."""
        if self.webhook is None or not (due := await self._claim(int(clock().timestamp()))):
            return
        names = await asyncio.to_thread(self._names)
        for finding in due:
            body = _announcement(finding, names[finding["tenant_hash"]])
            failure = await asyncio.to_thread(self.webhook.send, finding["id"], body, clock())
            state = {"attempts": finding["attempts"] + 1, "due": _NEVER}
            if failure:
                pause = min(5 * 4 ** finding["attempts"], 3600)
                state["due"] = int(clock().timestamp()) + pause
                log.warning("%s; the next attempt is in %d s", failure, pause)
            await asyncio.to_thread(self._control.put, "webhook", {finding["id"]: state})

    async def _claim(self, now: int) -> list[dict[str, Any]]:
        """ClickHouse has no locks: of servers that claim a finding at once, the last to write sends it."""
        terms = {"rules": list(self._settings.webhook_rules), "now": now, "oldest": now - HORIZON_SECONDS}
        if not (due := await asyncio.to_thread(self._store.query, _DUE, terms)):
            return []
        claim = {"claim": secrets.token_hex(8), "due": now + _CLAIM_SECONDS}
        claims = {finding["id"]: claim | {"attempts": finding["attempts"]} for finding in due}
        await asyncio.to_thread(self._control.put, "webhook", claims)
        if self._settings.clickhouse:
            await asyncio.sleep(_SETTLE_SECONDS)
        sql = """SELECT key FROM control FINAL
            WHERE kind = 'webhook' AND JSONExtractString(value, 'claim') = {claim:String}"""
        won = {row["key"] for row in await asyncio.to_thread(self._store.query, sql, claim)}
        return [finding for finding in due if finding["id"] in won]
