"""A ClickHouse that tests reach over HTTP: the real server if one is on PATH, else chDB behind a front."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.services.process import HOST, Process, free_ports

OLDEST_YEAR = 26
FRONT = Path(__file__).with_name("chdb_front.py")
SERVER_CONFIG = """\
logger: {{level: information, console: true}}
listen_host: {host}
http_port: {port}
path: ./data/
profiles: {{default: {{log_queries: 0}}}}
users: {{default: {{password: "", profile: default, networks: {{ip: {host}}}}}}}
"""


def _recent_server():
    if not (binary := shutil.which("clickhouse")):
        return None
    output = subprocess.run([binary, "server", "--version"], capture_output=True, text=True).stdout
    year = re.search(r"version (\d+)\.", output)
    return binary if year and int(year[1]) >= OLDEST_YEAR else None


class ClickHouseServer(Process):
    """Serves `folder` at `.url`, which outlives `stop()`, `kill()` and `start()`. A context manager.

    `embedded` is the data folder of a stopped `hushtrace serve`, whose store is then the one served.
    """

    def __init__(self, folder: Path, embedded: Path | None = None):
        folder = Path(folder).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        [port] = free_ports(1)
        self.url = f"http://{HOST}:{port}"
        if not embedded and (binary := _recent_server()):
            config = folder / "config.yaml"
            config.write_text(SERVER_CONFIG.format(host=HOST, port=port))
            # Without its watchdog, the process that we signal is the server itself.
            command = ["env", "CLICKHOUSE_WATCHDOG_ENABLE=0", binary, "server", f"--config-file={config}"]
        else:
            command = [
                sys.executable,
                "-P",
                FRONT,
                embedded / "clickhouse" if embedded else folder / "data",
                port,
            ]
        super().__init__(command, folder / "server.log", ready="Ready for connections")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
