"""A TCP proxy in front of the store, which can cut a connection at a chosen table's insert."""

import re
import socket
import threading
from contextlib import suppress
from urllib.parse import unquote_plus, urlsplit

from tests.services.process import HOST


class Trap:
    """Springs once, at an insert into `table`: before the store sees it, or once the store has said yes."""

    def __init__(self, table, *, written, kill):
        self.table, self.written, self.kill = table, written, kill
        self.sprung, self.busy = threading.Event(), threading.Lock()


class StoreProxy:
    """One client's way to the store. `kill` ends that client. A context manager."""

    def __init__(self, store_url, kill):
        self.trap = None
        self._store, self._kill = (HOST, urlsplit(store_url).port), kill
        self._listener = socket.create_server((HOST, 0))
        self.url = f"http://{HOST}:{self._listener.getsockname()[1]}"

    def __enter__(self):
        _spawn(self._accept)
        return self

    def __exit__(self, *_):
        _cut(self._listener)

    def _accept(self):
        with suppress(OSError):
            while True:
                _spawn(self._requests, self._listener.accept()[0])

    def _requests(self, client):
        with suppress(OSError), socket.create_connection(self._store) as store:
            for end in client, store:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            caught = []
            _spawn(self._replies, store, client, caught)
            try:
                while data := client.recv(1 << 18):
                    if trap := self._claim(data):
                        if not trap.written:
                            self._spring(trap)
                            break
                        caught.append(trap)
                    store.sendall(data)
            finally:
                _cut(store)
        _cut(client)

    def _replies(self, store, client, caught):
        with suppress(OSError):
            while data := store.recv(1 << 18):
                if caught:
                    if data.startswith(b"HTTP/1.1 200"):
                        self._spring(caught.pop())
                    break
                client.sendall(data)
        for trap in caught:  # That insert failed by itself, so the trap waits for the next.
            trap.busy.release()
        _cut(client)

    def _claim(self, data):
        trap, head = self.trap, unquote_plus(data[:2048].decode("latin-1"))
        if (
            trap
            and re.search(rf"INSERT INTO \S*\b{trap.table}\b", head)
            and trap.busy.acquire(blocking=False)
        ):
            return trap
        return None

    def _spring(self, trap):
        if trap.kill:
            self._kill()
        trap.sprung.set()


def _spawn(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _cut(end):
    with suppress(OSError), end:
        end.shutdown(socket.SHUT_RDWR)
