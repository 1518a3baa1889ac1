"""`hushtrace serve` in a child process, on a free port and with a data folder of its own."""

import os
import sys
from pathlib import Path

import httpx

from hushtrace.schemas.settings import Settings
from tests.services.process import HOST, Process, free_ports

TOKEN = "admin-token-for-tests"
KEY = "a-pseudonym-key-for-tests-0123456789"


class Server(Process):
    """A context manager. Keywords are settings. `.url` and the data outlive `kill()` and `start()`."""

    def __init__(self, folder: Path, **settings):
        folder = Path(folder).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        [port] = free_ports(1)
        self.url = f"http://{HOST}:{port}"
        self._given = {"url": self.url, "token": TOKEN, "key": KEY, "data": folder / "data"} | settings
        self.env = {f"HUSHTRACE_{name.upper()}": str(v) for name, v in self._given.items() if v is not None}
        """The variables that point the SDK or the CLI at this server."""
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        """A client with the admin token, once the server has started."""
        inherited = [f"-u{name}" for name in os.environ if name.startswith("HUSHTRACE_")]
        variables = [f"{name}={value}" for name, value in self.env.items()]
        serve = [Path(sys.executable).with_name("hushtrace"), "serve", "--port", port]
        # The link is the last thing that a start writes to the store.
        super().__init__(["env", *inherited, *variables, *serve], folder / "server.log", "/sign-in?code=")

    @property
    def settings(self):
        return Settings.load(**self._given)

    def wait_ready(self, timeout=120):
        super().wait_ready(timeout)
        self.http.headers["Authorization"] = f"Bearer {self.settings.token}"

    def restart(self):
        """Crash, then start again on the same data."""
        self.kill()
        self.start()

    def token(self, role, **fields):
        """Issue a token; the reply has `token`, `id` and `key`."""
        return self.http.post("/api/v1/tokens", json={"role": role, **fields}).raise_for_status().json()

    def get(self, route, **parameters):
        return self.http.get(f"/api/v1/{route}", params=parameters).raise_for_status().json()

    def sql(self, query):
        return self.http.post("/api/v1/sql", json={"query": query}).raise_for_status().json()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.http.close()
