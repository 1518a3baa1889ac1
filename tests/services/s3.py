"""SeaweedFS as an S3 server in a child process, on loopback and with credentials of its own."""

import contextlib
import json
import os
import secrets
import shutil
import time
from pathlib import Path
from urllib.parse import urlencode

from platformdirs import user_cache_path

from tests.services.process import HOST, Process, ServiceMissing, free_ports

INSTALLED = user_cache_path("hushtrace") / "seaweedfs"
BUCKET = "hushtrace"


class S3:
    def __init__(self, port):
        self.endpoint, self.user, self.password = f"{HOST}:{port}", "tester", secrets.token_hex(16)

    def place(self, prefix=None):
        """An empty place for `Folder`, with the endpoint and the credentials in it."""
        options = urlencode({"endpoint_override": self.endpoint, "scheme": "http", "region": "us-east-1"})
        return f"s3://{self.user}:{self.password}@{BUCKET}/{prefix or secrets.token_hex(6)}?{options}"

    def make_bucket(self, timeout=60):
        """Return once a file can be written."""
        from pyarrow import fs

        deadline = time.monotonic() + timeout
        while True:
            try:
                system, _ = fs.FileSystem.from_uri(self.place() + "&allow_bucket_creation=true")
                system.create_dir(BUCKET)
                with system.open_output_stream(f"{BUCKET}/ready") as stream:
                    stream.write(b"ready")
                return
            except OSError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)


@contextlib.contextmanager
def s3_server(folder: Path):
    weed = shutil.which("weed") or shutil.which("weed", path=INSTALLED / "bin")
    if not weed:
        raise ServiceMissing(
            f"Install SeaweedFS: micromamba create -p {INSTALLED} -c conda-forge seaweedfs=4.09"
        )
    # Otherwise S3 clients, in this process and its children, look for a cloud's metadata service.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    s3 = S3(ports["s3.port"])
    credentials = [{"accessKey": s3.user, "secretKey": s3.password}]
    identity = {"name": s3.user, "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = ports | {
        "dir": folder,
        "ip": HOST,
        "ip.bind": HOST,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 32,
        "volume.minFreeSpace": "1MiB",
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
    }
    # By default the first writes wait 15 s for more volumes.
    command = [
        "env",
        "WEED_MASTER_VOLUME_GROWTH_COPY_1=1",
        weed,
        "server",
        *(f"-{name}={value}" for name, value in options.items()),
    ]
    server = Process(command, folder / "log", "Start Seaweed S3 API Server")
    server.start()
    try:
        s3.make_bucket()
        yield s3
    finally:
        server.kill()
        for port in ports.values():
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink()
