"""ClickHouse's HTTP interface over chDB, as far as clickhouse-connect uses it. For tests only.

It has no users, sessions or external tables, and a reply is never streamed.
Usage: python chdb_front.py FOLDER PORT
"""

import contextlib
import email
import gzip
import io
import json
import re
import signal
import sys
import tempfile
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import chdb
import lz4.frame
import zstandard
from clickhouse_connect.driver.binding import format_str, quote_identifier

DECOMPRESS = {
    "identity": bytes,
    "gzip": gzip.decompress,
    "deflate": zlib.decompress,
    "lz4": lambda data: lz4.frame.LZ4FrameFile(io.BytesIO(data)).read(),
    "zstd": lambda data: zstandard.open(io.BytesIO(data)).read(),
}
# URL parameters that belong to the HTTP interface. All others, except param_*, are settings.
NOT_SETTINGS = re.compile(
    r"param_.*|session_.*|query|query_id|database|default_format|user|password|role|quota_key"
    r"|buffer_size|wait_end_of_query|client_protocol_version|compress|decompress"
)
INSERT_WITH_DATA = re.compile(
    rb"(\s*INSERT\s+INTO\s(?:(?!\b(?:SELECT|VALUES)\b).)*?)(\sSETTINGS\s.*?)?\sFORMAT\s+(\w+)[ \t]*\n",
    re.IGNORECASE | re.DOTALL,
)


def execute(folder, options, text):
    """Run one request on a connection of its own, so that no setting outlasts it."""
    settings = [f"{name}={format_str(v)}" for name, v in options.items() if not NOT_SETTINGS.fullmatch(name)]
    parameters = {name[6:]: value for name, value in options.items() if name.startswith("param_")}
    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(contextlib.closing(chdb.connect(folder)))
        if database := options.get("database"):
            connection.query(f"USE {quote_identifier(database)}")
        if settings:
            connection.query(f"SET {', '.join(settings)}")
        if insert := INSERT_WITH_DATA.match(text):
            file = stack.enter_context(tempfile.NamedTemporaryFile())
            file.write(text[insert.end() :])
            file.flush()
            target, clause, form = (part.decode() for part in insert.groups(b""))
            sql = f"{target} FROM INFILE {format_str(file.name)}{clause} FORMAT {form}"
        else:
            sql = text.decode()
        named = re.search(r"\bFORMAT\s+(\w+)[\s;]*$", sql, re.IGNORECASE)
        form = named[1] if named and not insert else options.get("default_format", "TabSeparated")
        result = connection.query(sql, form, params=parameters)
        return result.bytes(), {"read_rows": str(result.storage_rows_read())}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if urlsplit(self.path).path == "/ping":
            self._reply(200, b"Ok.\n", {})
        else:
            self.do_POST()

    def do_POST(self):
        options = dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))
        body = DECOMPRESS[self.headers.get("Content-Encoding", "identity")](self._body())
        if self.headers.get_content_type() == "multipart/form-data":
            options |= self._form(body)
            body = b""
        text = options["query"].encode() + b"\n" + body if "query" in options else body
        try:
            data, summary = execute(self.server.folder, options, text)
        except RuntimeError as error:
            code = re.search(r"Code: (\d+)", str(error))
            self._reply(500, str(error).encode(), {"X-ClickHouse-Exception-Code": code[1] if code else "0"})
            return
        headers = {"X-ClickHouse-Summary": json.dumps(summary)}
        if data and options.get("enable_http_compression") == "1" and self._accepts("zstd"):
            data, headers["Content-Encoding"] = zstandard.compress(data, 1), "zstd"
        self._reply(200, data, headers)

    def _accepts(self, encoding):
        return encoding in self.headers.get("Accept-Encoding", "")

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def _form(self, body):
        form = email.message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + body)
        return {
            part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True).decode()
            for part in form.get_payload()
        }

    def _reply(self, status, data, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(data))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def main(folder, port):
    # The engine lives as long as any connection is open.
    with contextlib.closing(chdb.connect(folder)), contextlib.suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        ThreadingHTTPServer.request_queue_size = 128
        with ThreadingHTTPServer(("127.0.0.1", int(port)), Handler) as server:
            server.folder = folder
            print("Ready for connections", flush=True)
            server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
