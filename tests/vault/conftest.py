import threading
from types import SimpleNamespace

import httpx
import pytest
import uvicorn

from hushtrace.producers import Producer
from hushtrace.schemas.settings import Settings
from hushtrace.server.app import create_app
from hushtrace.sinks.store import Store
from hushtrace.sinks.vault import prepare_vault
from tests.server.calls import eventually
from tests.services.process import HOST, free_ports
from tests.services.server import KEY, TOKEN


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """A server at the `fixture` level, in this process, so that tests reach its store and its requests."""
    [port], bodies = free_ports(1), []
    agent = {"url": f"http://{HOST}:{port}", "token": TOKEN, "key": KEY, "capture": "fixture"}
    settings = Settings(data=tmp_path_factory.mktemp("gateway"), **agent)
    prepare_vault(settings)
    store = Store.open(settings)
    app = create_app(settings, store)

    async def overheard(scope, receive, send):
        async def noted():
            message = await receive()
            if scope.get("path") == "/v1/fixtures":
                bodies.append(message.get("body", b""))
            return message

        await app(scope, noted, send)

    server = uvicorn.Server(uvicorn.Config(overheard, HOST, port, log_config=None, ws="none"))
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    eventually(lambda: server.started)
    with httpx.Client(
        base_url=settings.url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60, trust_env=False
    ) as http:

        def token(role, **fields):
            return http.post("/api/v1/tokens", json={"role": role, **fields}).raise_for_status().json()

        def get(route, token=None):
            return http.get(
                f"/api/v1/{route}", headers={"Authorization": f"Bearer {(token or content)['token']}"}
            )

        content = token("content")
        yield SimpleNamespace(
            agent=agent,
            producer=lambda **keywords: Producer(**agent | keywords),
            services=app.state.services,
            store=store,
            bodies=bodies,
            http=http,
            token=token,
            get=get,
            read=lambda run: get(f"fixtures/{run.run_id}").raise_for_status().json(),
        )
    server.should_exit = True
    thread.join()
    store.close()
