"""PostgreSQL in a child process, on a free port and with a cluster of its own."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.services.process import HOST, Process, ServiceMissing, free_ports


@contextlib.contextmanager
def postgres_server():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not initdb:
        raise ServiceMissing("Install PostgreSQL (Debian: postgresql)")
    # PostgreSQL refuses to run as root, and pytest's folders are closed to other users.
    with tempfile.TemporaryDirectory() as folder:
        user = []
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        data, [port] = Path(folder, "data"), free_ports(1)
        create = [
            initdb,
            "-D",
            data,
            "-U",
            "postgres",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        ]
        subprocess.run([*user, *create], check=True, capture_output=True, cwd=folder)
        serve = [Path(initdb).with_name("postgres"), "-D", data, "-h", HOST, "-p", port, "-k", "", "-F"]
        server = Process([*user, *serve], Path(folder, "log"), "ready to accept connections")
        server.start()
        try:
            yield f"postgresql://postgres@{HOST}:{port}"
        finally:
            server.stop(5)
